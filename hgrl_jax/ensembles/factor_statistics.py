"""Signal-to-noise ratios and pairwise independence of factors (Eq. 1-6)."""

import functools
import math

import chex
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from hgrl_jax.graphs import geometry

# In sorted order the weights form a band, which is processed in tiles of this shape.
_TILE_ROWS, _TILE_COLUMNS = 96, 160


def compute_signal_to_noise(factors: jax.Array, level: jax.Array, num_levels: int) -> jax.Array:
    """Returns `[F]`: the mean over pairs of levels of `|mu_a - mu_b| / (s_a + s_b)`.

    This is our form of Eq. 1. Absent levels are skipped, and a constant factor scores 0.

    Args:
        factors: `[N, F]` finite values.
        level: `[N]` from 1; 0 for a row to ignore.
        num_levels: `C`.
    """
    chex.assert_rank([factors, level], [2, 1])
    # Subtract one sample, so that a constant factor is exactly 0.
    factors = factors - factors[jnp.argmax(level > 0)][None]
    is_member = level[None] == jnp.arange(1, num_levels + 1)[:, None]
    mean, deviation = jax.vmap(_compute_moments, (None, 0))(factors, is_member)
    floor = 1e-3 * _compute_moments(factors, level > 0)[1][None, None]
    noise = deviation[:, None] + deviation[None] + floor
    ratio = jnp.abs(mean[:, None] - mean[None]) / jnp.where(noise > 0, noise, 1.0)
    is_present = is_member.any(-1)
    pair_mask = jnp.triu(is_present[:, None] & is_present[None], 1)
    total = jnp.sum(ratio, axis=(0, 1), where=pair_mask[..., None])
    return total / jnp.maximum(pair_mask.sum(), 1)


def compute_window_size(tau: float, count: int, min_size: int) -> int:
    """Returns `tau * count` rounded up, at least `min_size` and at most `count`."""
    return min(max(math.ceil(tau * count - 1e-9), min_size), count)


def fit_local_regression(
    x: jax.Array, y: jax.Array, mask: jax.Array, window: ArrayLike
) -> jax.Array:
    """Returns `[N, F]`: each column's locally weighted line, at each `x` (Eq. 3-5).

    The weights depend on `x` alone, so they are computed once for all columns. Where
    ties fill the window, the fit is the mean over all the tied samples.

    Args:
        x: `[N]` the predictor.
        y: `[N, F]` finite values to predict.
        mask: `[N]` true for real samples.
        window: the tri-cube weights end at the `window`-th nearest sample.
    """
    chex.assert_rank([x, y, mask], [1, 2, 1])
    count, width = y.shape
    x = jnp.where(mask, x, jnp.inf)
    order = jnp.argsort(x)
    tile = min(_TILE_COLUMNS, count)
    # With a first column of ones, the products also yield the sums of the weights.
    x, y = (
        jnp.pad(x[order], (0, _TILE_COLUMNS), constant_values=jnp.inf),
        jnp.pad(y[order], ((0, _TILE_COLUMNS), (1, 0)), constant_values=1),
    )
    # Padding is fitted at the last real sample, so that it does not widen the band.
    centers = jnp.minimum(x[: count + -count % _TILE_ROWS], x[mask.sum() - 1])
    radii = _compute_radii(x, centers, window)

    def fit_block(block: tuple[jax.Array, jax.Array]) -> jax.Array:
        center, radius = (values[:, None] for values in block)
        first = jnp.sum(x < (center - radius).min())
        stop = jnp.sum(x <= (center + radius).max())
        scale = 1 / jnp.maximum(radius, 1e-30)

        def add_tile(index: jax.Array, sums: list[jax.Array]) -> list[jax.Array]:
            tile_x, tile_y = (
                jax.lax.dynamic_slice_in_dim(values, first + index * tile, tile)
                for values in (x, y)
            )
            u = jnp.clip((tile_x[None] - center) * scale, -1, 1)
            weight = (1 - jnp.abs(u) ** 3) ** 3
            dot = functools.partial(jnp.dot, precision="highest")
            terms = (
                dot(weight, tile_y),
                dot(weight * u, tile_y),
                (weight * u * u).sum(-1, keepdims=True),
            )
            return [total + term for total, term in zip(sums, terms, strict=True)]

        tile_count = (stop - first + tile - 1) // tile
        zeros = [jnp.zeros((_TILE_ROWS, size)) for size in (1 + width, 1 + width, 1)]
        t0, t1, s2 = jax.lax.fori_loop(0, tile_count, add_tile, zeros)
        (s0, t0), (s1, t1) = (jnp.split(sums, [1], -1) for sums in (t0, t1))
        determinant = s0 * s2 - s1**2
        has_slope = determinant > 1e-12 * s0**2
        line = (s2 * t0 - s1 * t1) / jnp.where(has_slope, determinant, 1.0)
        return jnp.where(has_slope, line, t0 / s0)

    fits = jax.lax.map(fit_block, (centers.reshape(-1, _TILE_ROWS), radii.reshape(-1, _TILE_ROWS)))
    return jnp.zeros((count, width)).at[order].set(fits.reshape(-1, width)[:count])


def compute_independence(factors: jax.Array, mask: jax.Array, window: ArrayLike) -> jax.Array:
    """Returns `[F, F]` g2 (Eq. 2): at `[x, y]`, the variance fraction of y unexplained by x.

    It is clipped to [0, 1], and is 0 on the diagonal and for a constant y.

    Args:
        factors: `[N, F]` finite values.
        mask: `[N]` true for real samples.
        window: see `compute_window_size`.
    """
    is_real = mask[:, None]
    shifted = factors - factors[jnp.argmax(mask)][None]
    y = jnp.where(is_real, shifted - _compute_moments(shifted, mask)[0][None], 0.0)

    def sum_squared_residuals(x: jax.Array) -> jax.Array:
        return jnp.sum((y - fit_local_regression(x, y, mask, window)) ** 2, 0, where=is_real)

    total = jnp.sum(y**2, axis=0)[None]
    g2 = jax.lax.map(sum_squared_residuals, factors.T) / jnp.where(total > 0, total, 1.0)
    return jnp.minimum(g2, 1) * (1 - jnp.eye(len(g2)))


def compute_independence_level(g2: jax.Array, low: ArrayLike, high: ArrayLike) -> jax.Array:
    """Returns Eq. 6: 1 where `g2 < low`, 3 where `g2 >= high`, and 2 otherwise."""
    return 1.0 + (g2 >= low) + (g2 >= high)


def _compute_radii(ordered: jax.Array, centers: jax.Array, window: ArrayLike) -> jax.Array:
    """Returns the distance from each centre to its `window`-th nearest sample."""
    # The nearest samples are the slice of `ordered` whose midpoint is closest to the centre.
    last = jnp.arange(len(ordered)) + window - 1
    ends = ordered.at[last].get(mode="fill", fill_value=jnp.inf)
    after = jnp.searchsorted(ordered + ends, 2 * centers)
    starts = jnp.stack([jnp.maximum(after - 1, 0), after])
    return jnp.maximum(centers[None] - ordered[starts], ends[starts] - centers[None]).min(0)


def _compute_moments(factors: jax.Array, mask: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Returns the mean and sample standard deviation where `mask` is true; 0 if undefined."""
    count, where = mask.sum(), mask[:, None]
    mean = jnp.sum(factors, axis=0, where=where) / jnp.maximum(count, 1)
    squares = jnp.sum((factors - mean[None]) ** 2, axis=0, where=where)
    return mean, geometry.compute_safe_sqrt(squares / jnp.maximum(count - 1, 1))
