"""Slow float64 versions of the kernels and of HGRL, one pair or graph at a time."""

import itertools
import math
from fractions import Fraction

import numpy as np

import hgrl_jax


def make_aircraft(*rows):
    """Returns aircraft from rows of x, y, altitude, vx, vy and vertical rate."""
    states = np.array(rows, np.float32).reshape(-1, 6).T
    return hgrl_jax.Aircraft(*states, np.ones(len(rows), bool))


def make_random_traffic(seed, counts, slots, span_nm=12.0):
    """Returns dense snapshots whose padding is NaN."""
    rng = np.random.default_rng(seed)
    low = [-span_nm, -span_nm, 33000, -450, -450, -2000]
    high = [span_nm, span_nm, 37000, 450, 450, 2000]
    states = rng.uniform(low, high, (len(counts), slots, 6)).astype(np.float32)
    mask = np.arange(slots) < np.array(counts)[:, None]
    states[~mask] = np.nan
    return hgrl_jax.Aircraft(*np.moveaxis(states, -1, 0), mask)


def get_rows(aircraft, index):
    """Returns the real aircraft of snapshot `index`, as float64 rows."""
    states = np.stack([np.asarray(s[index], float) for s in aircraft[:-1]], axis=-1)
    return states[np.asarray(aircraft.mask[index])]


def compute_adjacency(rows, lateral_nm=5.0, vertical_ft=1000.0):
    adjacency = np.zeros((len(rows), len(rows)), bool)
    for i, j in itertools.permutations(range(len(rows)), 2):
        dx, dy, dz, dvx, dvy, _ = rows[j] - rows[i]
        distance = math.hypot(dx / lateral_nm, dy / lateral_nm, dz / vertical_ft)
        converging = dx * dvx + dy * dvy < 0
        adjacency[i, j] = distance <= 1 or (distance <= math.sqrt(3) and converging)
    return adjacency


def compute_node_features(rows):
    x, y, z, vx, vy, vz = rows.T
    track = np.arctan2(vx, vy)
    return np.stack([x, y, z, np.hypot(vx, vy), vz, np.sin(track), np.cos(track)], -1)


def sparsemax(row):
    ordered = np.sort(row)[::-1]
    size = max(k for k in range(1, len(row) + 1) if k * ordered[k - 1] > ordered[:k].sum() - 1)
    return np.maximum(row - (ordered[:size].sum() - 1) / size, 0)


def _select_top_k(hidden, weights, ratio, is_first_layer):
    degree = weights.sum(axis=1, keepdims=True)
    score = np.abs(hidden - weights / np.where(degree > 0, degree, 1) @ hidden).sum(1)
    norm = np.abs(hidden).sum(axis=1)
    rank = [np.sum(score > value + 1e-5 * norm.max()) for value in score]
    order = sorted(range(len(score)), key=lambda i: (rank[i], -norm[i] * is_first_layer))
    return order[: math.ceil(Fraction(str(ratio)) * len(order))]


def compute_hgrl_logits(params, nodes, adjacency, num_layers, ratio):
    """Evaluates Eq. 5-14 on one graph with no padding."""

    def apply_dense(name, inputs):
        return inputs @ params[name]["kernel"] + params[name].get("bias", 0)

    def compute_readout(hidden):
        return np.concatenate([hidden.mean(axis=0), hidden.max(axis=0)])

    weights = adjacency.astype(float)
    with_self_loops = weights + np.eye(len(nodes))
    root = np.diag(with_self_loops.sum(axis=1) ** -0.5)
    hidden = np.maximum(apply_dense("convolution_0", root @ with_self_loops @ root @ nodes), 0)
    summary = 0
    for depth in range(1, num_layers):
        indices = _select_top_k(hidden, weights, ratio, depth == 1)
        hidden, weights = hidden[indices], weights[np.ix_(indices, indices)]
        summary = summary + compute_readout(hidden)
        halves = apply_dense(f"attention_{depth}", hidden)
        pair = np.add.outer(halves[:, 0], halves[:, 1])
        weights = np.array([sparsemax(r) for r in np.maximum(pair, 0.2 * pair) + weights])
        hidden = np.maximum(apply_dense(f"convolution_{depth}", weights @ hidden), 0)
    summary = summary + compute_readout(hidden)
    for name in ("head_0", "head_1"):
        summary = np.maximum(apply_dense(name, summary), 0)
    return apply_dense("head_2", summary)


def compute_density_terms(rows, changes):
    """Returns the nine conditions of dynamic density for each aircraft."""
    terms = np.zeros((len(rows), 9), bool)
    terms[:, 0] = True
    terms[:, 1:4] = np.abs(changes) > [15, 10, 750]
    for i, row in enumerate(rows):
        nearest = math.inf
        for other in np.delete(rows, i, axis=0):
            dx, dy, dz, dvx, dvy, _ = other - row
            nearest = min(nearest, math.hypot(dx, dy, dz / 6076.12))
            hours = np.linspace(0, 1 / 3, 20001)
            if abs(dz) < 900 and np.hypot(dx + dvx * hours, dy + dvy * hours).min() < 5:
                band = np.searchsorted([25, 40, 70], math.hypot(dx, dy), side="right")
                terms[i, 6 + band : 7 + band] = True
        terms[i, 4:6] = nearest < 5, 5 <= nearest < 10
    return terms
