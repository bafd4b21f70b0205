"""The 24 snapshot factors as float64 loops over the formulas in docs/small-samples.md.

Imports nothing from `hgrl_jax`. Where the kernel uses a closed form, this module uses
finite differences or a search over time. Aircraft must be at least 0.1 NM apart.
"""

import itertools
import math
import statistics
from typing import NamedTuple

NM_PER_FT = 5 / 1000
SAME_LEVEL_FT = 900
HORIZON_MIN = 10
TIME_STEP_COUNT = 60_000
MANEUVERS = {"speed_kt": 10, "track_deg": 10, "vertical_rate_fpm": 500}


class Flight(NamedTuple):
    x_nm: float
    y_nm: float
    altitude_ft: float
    speed_kt: float
    track_deg: float
    vertical_rate_fpm: float


def compute_ratio(numerator, denominator):
    return numerator / denominator if denominator else 0


def get_position(flight):
    """Returns (east, north, up) in NM."""
    return flight.x_nm, flight.y_nm, flight.altitude_ft * NM_PER_FT


def get_velocity(flight):
    """Returns (east, north, up) in NM/min."""
    speed, track = flight.speed_kt / 60, math.radians(flight.track_deg)
    up = flight.vertical_rate_fpm * NM_PER_FT
    return speed * math.sin(track), speed * math.cos(track), up


def compute_horizontal_distance(a, b, time_min=0):
    """Returns d in NM after `time_min` at constant velocity."""
    (a_vx, a_vy, _), (b_vx, b_vy, _) = get_velocity(a), get_velocity(b)
    return math.hypot(
        b.x_nm - a.x_nm + (b_vx - a_vx) * time_min,
        b.y_nm - a.y_nm + (b_vy - a_vy) * time_min,
    )


def compute_vertical_distance(a, b, time_min=0):
    """Returns h in ft after `time_min` at constant vertical rate."""
    rate_fpm = b.vertical_rate_fpm - a.vertical_rate_fpm
    return abs(b.altitude_ft - a.altitude_ft + rate_fpm * time_min)


def compute_distance(a, b):
    """Returns D in NM."""
    return math.dist(get_position(a), get_position(b))


def compute_track_angle(a, b):
    """Returns the angle between the tracks, from 0 to pi radians."""
    return math.radians(abs((a.track_deg - b.track_deg + 180) % 360 - 180))


def compute_range_rate(a, b):
    """Returns r, the time derivative of D, in NM/min."""
    vectors = get_position(a), get_position(b), get_velocity(a), get_velocity(b)
    dot_product = sum((q - p) * (w - v) for p, q, v, w in zip(*vectors, strict=True))
    return dot_product / compute_distance(a, b)


def compute_gradient_norm(a, b, step=1e-4):
    """Returns G by central differences, in units of `MANEUVERS`."""
    derivatives = []
    for perturbed, other in ((a, b), (b, a)):
        for field, scale in MANEUVERS.items():
            low, high = (
                compute_range_rate(
                    perturbed._replace(**{field: getattr(perturbed, field) + offset * scale}), other
                )
                for offset in (-step, step)
            )
            derivatives.append((high - low) / (2 * step))
    return math.hypot(*derivatives)


def compute_count_factors(flights):
    count = len(flights)
    climbing = sum(flight.vertical_rate_fpm >= 500 for flight in flights)
    descending = sum(flight.vertical_rate_fpm <= -500 for flight in flights)
    level = count - climbing - descending
    speeds = [flight.speed_kt for flight in flights]
    variance = statistics.variance(speeds) if count > 1 else 0
    return {
        "Nb": count,
        "Nb2": count**2,
        "Nds": descending,
        "Ncl": climbing,
        "sigma2_gs": variance,
        "cv_gs": compute_ratio(variance**0.5, compute_ratio(sum(speeds), count)),
        "avg_vs": compute_ratio(sum(abs(f.vertical_rate_fpm) for f in flights), count),
        "inter_vert": compute_ratio(
            level * climbing + climbing * descending + level * descending, count
        ),
        "inter_hori": sum(
            compute_track_angle(a, b) > math.radians(20)
            for a, b in itertools.combinations(flights, 2)
        ),
    }


def compute_proximity_factors(flights):
    floors = {"hpro_1": 0.1, "vpro_1": 100, "hpro_2": 0.1, "vpro_2": 100}
    distances = {name: [] for name in floors}
    for index, a in enumerate(flights):
        others = flights[:index] + flights[index + 1 :]
        horizontal = [compute_horizontal_distance(a, b) for b in others]
        vertical = [compute_vertical_distance(a, b) for b in others]
        if weights := [compute_distance(a, b) ** -2 for b in others]:
            distances["hpro_1"].append(statistics.fmean(horizontal, weights))
            distances["vpro_1"].append(statistics.fmean(vertical, weights))
        pairs = list(zip(horizontal, vertical, strict=True))
        if same_level := [d for d, h in pairs if h < SAME_LEVEL_FT]:
            distances["hpro_2"].append(min(same_level))
        if within_range := [h for d, h in pairs if d <= 10]:
            distances["vpro_2"].append(min(within_range))
    return {
        name: 1 / max(statistics.fmean(values), floors[name]) if values else 0
        for name, values in distances.items()
    }


def compute_disorder_factors(flights):
    names = "Dens", "track_disorder", "speed_disorder", "Div", "Conv"
    totals = dict.fromkeys((*names, "sensi_d", "sensi_c"), 0)
    totals["Dens"] = 1 if flights else 0
    for a, b in itertools.permutations(flights, 2):
        distance, rate = compute_distance(a, b), compute_range_rate(a, b)
        kernel = (math.exp(-0.002 * distance**2) + math.exp(-0.01 * distance)) / 2
        weight = kernel / len(flights)
        totals["Dens"] += weight
        totals["track_disorder"] += weight * compute_track_angle(a, b)
        totals["speed_disorder"] += weight * math.dist(get_velocity(a), get_velocity(b))
        totals["Div"] += weight * max(rate, 0)
        totals["Conv"] += weight * max(-rate, 0)
        totals["sensi_d"] += weight * compute_gradient_norm(a, b) * (rate > 0)
        totals["sensi_c"] += weight * compute_gradient_norm(a, b) * (rate < 0)
    return totals | {
        "insen_d": compute_ratio(totals["Div"] ** 2, totals["sensi_d"]),
        "insen_c": compute_ratio(totals["Conv"] ** 2, totals["sensi_c"]),
    }


def compute_conflict_factors(flights):
    totals = {"creed_ok": 0, "creed_pb": 0}
    times = [HORIZON_MIN * n / TIME_STEP_COUNT for n in range(TIME_STEP_COUNT + 1)]
    for a, b in itertools.combinations(flights, 2):
        distances = {t: compute_horizontal_distance(a, b, t) for t in times}
        closest_min = min(times, key=distances.get)
        # A minimum at either end means that closest approach is outside the horizon.
        if closest_min in (times[0], times[-1]):
            continue
        same_level = {t for t in times if compute_vertical_distance(a, b, t) < SAME_LEVEL_FT}
        if not same_level:
            continue
        da = max(a.speed_kt, b.speed_kt) / 60 * closest_min
        ed, efl = distances[closest_min], min(distances[t] for t in same_level)
        name = "creed_pb" if closest_min in same_level else "creed_ok"
        totals[name] += 1 / max(1, da / 2 + ed / 4 + efl / 4)
    return totals


def compute_factors(states):
    """Returns the factors by name, for a sequence of tuples in `Flight` order."""
    flights = [Flight(*state) for state in states]
    return (
        compute_count_factors(flights)
        | compute_proximity_factors(flights)
        | compute_disorder_factors(flights)
        | compute_conflict_factors(flights)
    )
