"""Random airspace: a sector's outline and the routes that cross it."""

import dataclasses
from collections.abc import Sequence

import numpy as np

# Outlines lie within 55 NM and 48 NM of the centre: flights start over 25 NM outside.
_ENROUTE_RADIUS_NM = 90.0
_APPROACH_RADIUS_NM = 75.0


@dataclasses.dataclass(frozen=True)
class Layout:
    """One sector. A route is an array of fixes; the runway, if any, is at 0."""

    outline: np.ndarray
    routes: list[np.ndarray]
    route_shares: np.ndarray
    flights_per_hour: float
    floor_ft: float
    ceiling_ft: float
    separation_nm: float


@dataclasses.dataclass(frozen=True)
class Fixes:
    """The concatenated fixes of several routes, addressed by a single index."""

    position: np.ndarray
    along_nm: np.ndarray  # cumulative length of the polyline through all fixes
    inbound: np.ndarray  # the unit vector of the leg that ends here
    first: np.ndarray  # for each route, the index of its first fix
    last: np.ndarray

    @classmethod
    def from_routes(cls, routes: Sequence[np.ndarray]) -> Fixes:
        """Concatenates `routes`, each an array of positions."""
        position = np.concatenate(routes)
        legs = np.diff(position, prepend=position[0])
        sizes = np.array([len(route) for route in routes])
        ends = np.cumsum(sizes)
        inbound = np.exp(1j * np.angle(legs))
        return cls(position, np.cumsum(abs(legs)), inbound, ends - sizes, ends - 1)


def to_unit_vector(bearing_deg: np.ndarray | float) -> np.ndarray:
    """Returns the complex unit vector of `bearing_deg`."""
    return np.asarray(np.exp(1j * np.radians(bearing_deg)))


def sample_enroute(rng: np.random.Generator) -> Layout:
    """Draws from `rng` upper airspace crossed by three flows of four slightly bent routes."""
    routes = []
    for flow_deg in _sample_bearings_deg(rng, 3, span_deg=180):
        for reversal_deg in (0, 0, 180, 180):
            across_nm = rng.uniform(-30, 30) + rng.normal(0, [9, 4, 4, 9])
            along_nm = np.array([-85, rng.uniform(-45, -10), rng.uniform(5, 40), 85])
            route = (along_nm + 1j * across_nm) * to_unit_vector(flow_deg + reversal_deg)
            route[[0, -1]] *= _ENROUTE_RADIUS_NM / abs(route[[0, -1]])
            routes.append(route)
    return Layout(
        outline=rng.uniform(45, 55, 7) * to_unit_vector(_sample_bearings_deg(rng, 7)),
        routes=routes,
        route_shares=rng.dirichlet(np.full(len(routes), 3.0)),
        flights_per_hour=rng.uniform(38, 54),
        floor_ft=30_000,
        ceiling_ft=46_000,
        separation_nm=5,
    )


def sample_approach(rng: np.random.Generator) -> Layout:
    """Draws from `rng` four arrival routes to one runway, with departure routes between them."""
    routes = []
    # Constructed for a northbound runway, then rotated.
    gates = to_unit_vector(_sample_bearings_deg(rng, 8))
    for gate in gates[::2]:
        side = 1j * np.sign(gate.imag)
        entry_fix = rng.uniform(30, 38) * gate * to_unit_vector(rng.normal(0, 6))
        downwind = [2 + 9 * side, -15 + 7 * side] if gate.real > -0.5 else []
        final = [-16 + 2.5 * side, -12, 0]
        routes.append(np.array([_APPROACH_RADIUS_NM * gate, entry_fix, *downwind, *final]))
    for gate in gates[1::2]:
        side = 1j * np.sign(gate.imag)
        crosswind = [11 + 7 * side, 6 + 17 * side] if gate.real < 0 else []
        exit_fix = rng.uniform(30, 38) * gate * to_unit_vector(rng.normal(0, 6))
        routes.append(np.array([0, 7, *crosswind, exit_fix, _APPROACH_RADIUS_NM * gate]))
    runway = to_unit_vector(rng.uniform(0, 360))
    return Layout(
        outline=rng.uniform(42, 48, 10) * to_unit_vector(_sample_bearings_deg(rng, 10)),
        routes=[route * runway for route in routes],
        route_shares=rng.dirichlet(np.full(4, 6.0), size=2).ravel() / 2,
        flights_per_hour=rng.uniform(48, 58),
        floor_ft=1_500,
        ceiling_ft=19_500,
        separation_nm=3,
    )


def _sample_bearings_deg(rng: np.random.Generator, count: int, span_deg: float = 360) -> np.ndarray:
    """Returns `count` increasing bearings, roughly evenly spaced over `span_deg`."""
    steps = np.arange(count) + rng.uniform(-0.25, 0.25, count)
    return rng.uniform(0, 360) + steps * span_deg / count
