"""A sector as a union of prisms, and geometric queries of traffic against it."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import shapely

from data_tools.airspace import geodesy
from hgrl_jax import columns, units

# An unlimited ceiling is stored as FL999; volumes stop at the top of controlled airspace.
UNLIMITED_FT = 99_900.0
_VOLUME_TOP_FT = 66_000.0
LOOK_AHEAD_S = 1200.0
# Edges are straight in degrees, so they are curved when projected; these bound the error.
_STEP_DEG = 0.05
_TOLERANCE_NM = 0.005
# An offset that assigns a point on a shared edge to exactly one of the two sectors.
_TIE_BREAK_DEG = (1e-9, 1.7e-9)
_ELEMENTS_PER_BATCH = 2**15
# The numeric fields of `Sector`, which a file declares as properties of the same names.
SETTINGS = ("reference_density", "separation_nm", "separation_ft", *columns.LIMITS)


@dataclasses.dataclass(frozen=True)
class Prism:
    """An `outline` extruded from `floor_ft` (inclusive) to `ceiling_ft` (exclusive).

    `properties` are those of the feature that it was read from, as the file spells them.
    """

    outline: shapely.Geometry
    floor_ft: float
    ceiling_ft: float
    properties: Mapping[str, Any] = dataclasses.field(
        default_factory=dict, compare=False, repr=False
    )


@dataclasses.dataclass(frozen=True)
class Sector:
    """A named airspace with its own azimuthal equidistant plane.

    Attributes:
        name: as in the snapshot table.
        prisms: outlines in longitude and latitude. Longitudes exceed 180
            where the sector crosses the antimeridian.
        reference_density: sets the density at a load of 1; NaN unless declared.
        separation_nm: the lateral minimum.
        separation_ft: the vertical minimum.
        peak_occupancy: the maximum aircraft count in one minute; NaN unless declared.
        sustained_occupancy: the maximum aircraft count over `sustained_minutes`; likewise.
        sustained_minutes: the duration that applies to `sustained_occupancy`; likewise.
        hourly_capacity: the maximum number of entries in 60 minutes; likewise.
        center: the control centre that the sector belongs to; empty unless declared.
    """

    name: str
    prisms: tuple[Prism, ...]
    reference_density: float = math.nan
    separation_nm: float = 5.0
    separation_ft: float = 1000.0
    peak_occupancy: float = math.nan
    sustained_occupancy: float = math.nan
    sustained_minutes: float = math.nan
    hourly_capacity: float = math.nan
    center: str = ""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sector) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    @property
    def floor_ft(self) -> float:
        """The lowest floor."""
        return min(prism.floor_ft for prism in self.prisms)

    @property
    def ceiling_ft(self) -> float:
        """The highest ceiling."""
        return max(prism.ceiling_ft for prism in self.prisms)

    @functools.cached_property
    def bounds(self) -> tuple[float, float, float, float]:
        """West, south, east and north, in degrees."""
        return tuple(shapely.total_bounds([p.outline for p in self.prisms]).tolist())

    @property
    def origin(self) -> tuple[float, float]:
        """The latitude and longitude of the centre of `bounds`, where x and y are 0."""
        west, south, east, north = self.bounds
        return (south + north) / 2, (west + east) / 2

    @functools.cached_property
    def volume_nm2_ft(self) -> float:
        """The volume, counting overlaps once and nothing above FL660."""
        top_ft = _VOLUME_TOP_FT if self.floor_ft < _VOLUME_TOP_FT else UNLIMITED_FT
        return sum(
            layer.outline.area * max(min(layer.ceiling_ft, top_ft) - layer.floor_ft, 0)
            for layer in self._layers_nm
        )

    def get_outlines_nm(self) -> list[np.ndarray]:
        """Returns the closed `[V, 2]` rings of the footprint, as x and y."""
        return _extract_rings(self._footprint_nm)

    def project_points(
        self, latitude: np.ndarray, longitude: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns x and y (NM) of `latitude`, `longitude`, and grid minus true track (deg)."""
        initial_deg, final_deg, range_nm = geodesy.solve_inverse(*self.origin, latitude, longitude)
        bearing = np.radians(initial_deg)
        grid_rotation_deg = geodesy.wrap_deg(initial_deg - final_deg)
        return range_nm * np.sin(bearing), range_nm * np.cos(bearing), grid_rotation_deg

    def contains(
        self, latitude: np.ndarray, longitude: np.ndarray, altitude_ft: np.ndarray
    ) -> np.ndarray:
        """Returns whether each `latitude`, `longitude`, `altitude_ft` is inside the sector."""
        return _is_inside_layers(self._layers, *self._to_xy(latitude, longitude), altitude_ft)

    def contains_laterally(self, latitude: np.ndarray, longitude: np.ndarray) -> np.ndarray:
        """Returns whether each `latitude`, `longitude` is inside the sector's footprint."""
        return shapely.contains_xy(self._footprint, *self._to_xy(latitude, longitude))

    def contains_nm(self, position: np.ndarray) -> np.ndarray:
        """Returns whether each `[3, R]` `position`, as x, y (NM) and altitude (ft), is inside."""
        return _is_inside_layers(self._layers_nm, *position)

    def compute_boundary_nm(self, x_nm: np.ndarray, y_nm: np.ndarray) -> np.ndarray:
        """Returns the distance from `x_nm`, `y_nm` to the footprint's edge; negative outside."""
        (ax, ay), (dx, dy) = self._edges_nm
        distance_nm = np.empty(len(x_nm))
        for batch in _make_row_slices(len(x_nm), len(ax)):
            x, y = x_nm[batch] - ax, y_nm[batch] - ay
            edge_fraction = np.clip((x * dx + y * dy) * (1 / (dx**2 + dy**2)), 0, 1)
            x -= edge_fraction * dx
            y -= edge_fraction * dy
            distance_nm[batch] = np.sqrt((x * x + y * y).min(axis=0))
        is_inside = shapely.contains_xy(self._footprint_nm, x_nm, y_nm)
        return np.where(is_inside, distance_nm, -distance_nm)

    def predict_entry_and_exit_s(
        self, position: np.ndarray, velocity: np.ndarray, inside: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns the seconds to the first entry and to the exit after it, or NaN.

        Args:
            position: `[3, R]` x, y (NM) and altitude (ft).
            velocity: `[3, R]` the change in `position` per second.
            inside: `[R]` whether each aircraft is currently inside.
        """
        row, start_s, end_s = self._split_paths(position, velocity, self._vertices_nm, LOOK_AHEAD_S)
        midpoint = position[:, row] + velocity[:, row] * (start_s + end_s) / 2
        is_inside = self.contains_nm(midpoint)
        entry_s = np.where(inside, 0.0, np.nan)
        exit_s = np.full(len(inside), np.nan)
        np.fmin.at(entry_s, row[is_inside], start_s[is_inside])
        has_exited = ~is_inside & (start_s >= entry_s[row])
        np.fmin.at(exit_s, row[has_exited], start_s[has_exited])
        return entry_s, exit_s

    def clip_segments(self, start: np.ndarray, step: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the `[I]` segment index and `[2, I]` bounding fractions of each part inside.

        Args:
            start: `[3, R]` latitude, longitude and altitude (ft) at which each segment starts.
            step: `[3, R]` the change in `start` along the segment.
        """
        position, step = np.stack([*self._to_xy(*start[:2]), start[2]]), step[[1, 0, 2]]
        west, south, east, north = self.bounds
        lower = np.array([[west], [south], [self.floor_ft or -math.inf]])
        upper = np.array([[east], [north], [self.ceiling_ft]])
        is_near = position + np.maximum(step, 0) >= lower
        is_near &= position + np.minimum(step, 0) <= upper
        index = np.flatnonzero(is_near.all(axis=0))
        position, step = position[:, index], step[:, index]
        row, first, last = self._split_paths(position, step, self._vertices_deg, 1.0)
        midpoint = position[:, row] + step[:, row] * (first + last) / 2
        is_inside = _is_inside_layers(self._layers, *midpoint)
        return index[row[is_inside]], np.stack([first[is_inside], last[is_inside]])

    def _to_xy(self, latitude: np.ndarray, longitude: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns `longitude` and `latitude` in the coordinates of the outlines."""
        longitude = longitude + _TIE_BREAK_DEG[0]
        longitude -= 360 * np.round((longitude - self.origin[1]) / 360)
        return longitude, latitude + _TIE_BREAK_DEG[1]

    def _split_paths(
        self,
        position: np.ndarray,
        velocity: np.ndarray,
        walls: tuple[np.ndarray, np.ndarray],
        horizon_s: float,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Splits straight paths of `horizon_s` where they cross `walls`, a floor or a ceiling.

        Each part is either inside throughout or outside throughout, so testing its midpoint
        suffices. Returns the sorted row index, start time and end time of each.
        """
        row_count = position.shape[1]
        rows, times_s = [np.arange(row_count)], [np.zeros(row_count)]
        non_level_rows = np.flatnonzero(velocity[2])
        for level_ft in self._levels_ft:
            rows.append(non_level_rows)
            times_s.append((level_ft - position[2, non_level_rows]) / velocity[2, non_level_rows])
        vertices, is_edge = walls
        for batch in _make_row_slices(row_count, len(vertices)):
            (x, y), (vx, vy) = position[:2, batch], velocity[:2, batch]
            cross_product = vx[:, None] * vertices[:, 1] - vy[:, None] * vertices[:, 0]
            is_left = cross_product > (vx * y - vy * x)[:, None]
            row, edge = np.nonzero((is_left[:, 1:] != is_left[:, :-1]) & is_edge)
            (ax, ay), (dx, dy) = vertices[edge].T, (vertices[edge + 1] - vertices[edge]).T
            numerator = (ax - x[row]) * dy - (ay - y[row]) * dx
            with np.errstate(divide="ignore", invalid="ignore"):
                times_s.append(numerator / (vx[row] * dy - vy[row] * dx))
            rows.append(batch.start + row)
        row, time_s = np.concatenate(rows), np.concatenate(times_s)
        in_horizon = np.flatnonzero((time_s >= 0) & (time_s < horizon_s))
        order = in_horizon[np.lexsort((time_s[in_horizon], row[in_horizon]))]
        row, start_s = row[order], time_s[order]
        end_s = np.where(np.diff(row, append=-1) != 0, horizon_s, np.roll(start_s, -1))
        has_duration = end_s - start_s > 1e-6
        return row[has_duration], start_s[has_duration], end_s[has_duration]

    @property
    def _key(self) -> tuple[Any, ...]:
        """The fields, with None for undeclared settings, since NaN does not equal itself."""
        values = (getattr(self, name) for name in SETTINGS)
        return self.name, self.prisms, self.center, *(None if math.isnan(v) else v for v in values)

    @functools.cached_property
    def _levels_ft(self) -> list[float]:
        return sorted({ft for p in self.prisms for ft in (p.floor_ft, p.ceiling_ft)})

    @functools.cached_property
    def _layers(self) -> list[Prism]:
        """The same airspace as prisms that do not overlap in height."""
        layers = []
        for floor_ft, ceiling_ft in itertools.pairwise(self._levels_ft):
            outlines = [p.outline for p in self.prisms if p.floor_ft <= floor_ft < p.ceiling_ft]
            if outlines:
                layers.append(Prism(_merge_outlines(outlines), floor_ft, ceiling_ft))
        return layers

    @functools.cached_property
    def _layers_nm(self) -> list[Prism]:
        return [
            dataclasses.replace(layer, outline=self._project_outline(layer.outline))
            for layer in self._layers
        ]

    @functools.cached_property
    def _footprint(self) -> shapely.Geometry:
        return _merge_outlines([prism.outline for prism in self.prisms])

    @functools.cached_property
    def _footprint_nm(self) -> shapely.Geometry:
        return self._project_outline(self._footprint)

    @functools.cached_property
    def _edges_nm(self) -> tuple[np.ndarray, np.ndarray]:
        """`[2, E, 1]` start points and displacement vectors of the footprint's edges."""
        rings = self.get_outlines_nm()
        starts = np.concatenate([ring[:-1] for ring in rings])
        steps = np.concatenate([np.diff(ring, axis=0) for ring in rings])
        has_length = steps.any(axis=1)
        return starts[has_length].T[..., None], steps[has_length].T[..., None]

    @functools.cached_property
    def _vertices_nm(self) -> tuple[np.ndarray, np.ndarray]:
        return _extract_walls(self._layers_nm)

    @functools.cached_property
    def _vertices_deg(self) -> tuple[np.ndarray, np.ndarray]:
        return _extract_walls(self._layers)

    def _project_outline(self, outline: shapely.Geometry) -> shapely.Geometry:
        projected = shapely.transform(
            shapely.segmentize(outline, _STEP_DEG),
            lambda points: np.stack(self.project_points(*points.T[::-1])[:2], axis=1),
        ).simplify(_TOLERANCE_NM)
        shapely.prepare(projected)
        return projected


def _make_row_slices(row_count: int, vertex_count: int) -> list[slice]:
    """Returns row slices whose `[rows, vertex_count]` arrays fit in the CPU cache."""
    batch_size = max(_ELEMENTS_PER_BATCH // vertex_count, 1)
    return [slice(start, start + batch_size) for start in range(0, row_count, batch_size)]


def _merge_outlines(outlines: list[shapely.Geometry]) -> shapely.Geometry:
    """Returns the union of `outlines`, closing the gaps caused by rounded coordinates."""
    merged = outlines[0]
    if len(outlines) > 1:
        merged = shapely.union_all(outlines)
        for width_deg in (2e-5, -2e-5):
            merged = merged.buffer(width_deg, join_style="mitre")
    shapely.prepare(merged)
    return merged


def _extract_rings(outline: shapely.Geometry) -> list[np.ndarray]:
    rings = shapely.get_rings(shapely.get_parts(outline))
    return [shapely.get_coordinates(ring) for ring in rings]


def _extract_walls(layers: list[Prism]) -> tuple[np.ndarray, np.ndarray]:
    """Returns `[V, 2]` vertices of `layers`, and the `[V - 1]` mask of edges between neighbours."""
    rings = [ring for layer in layers for ring in _extract_rings(layer.outline)]
    ring_ids = np.repeat(np.arange(len(rings)), [len(ring) for ring in rings])
    return np.concatenate(rings), np.diff(ring_ids) == 0


def _is_inside_layers(
    layers: list[Prism], x: np.ndarray, y: np.ndarray, altitude_ft: np.ndarray
) -> np.ndarray:
    inside = np.zeros(len(x), bool)
    for layer in layers:
        # A floor of 0 is the surface, where pressure altitude can be negative.
        in_layer = ((layer.floor_ft or -math.inf) <= altitude_ft) & (altitude_ft < layer.ceiling_ft)
        inside[in_layer] |= shapely.contains_xy(layer.outline, x[in_layer], y[in_layer])
    return inside


def convert_velocity_per_second(
    vx_kt: np.ndarray, vy_kt: np.ndarray, vertical_rate_fpm: np.ndarray
) -> np.ndarray:
    """Returns `[3, R]` `vx_kt`, `vy_kt` and `vertical_rate_fpm` in NM/s, NM/s and ft/s."""
    hour_s, minute_s = units.SECONDS_PER_HOUR, units.SECONDS_PER_MINUTE
    return np.stack([vx_kt / hour_s, vy_kt / hour_s, vertical_rate_fpm / minute_s])
