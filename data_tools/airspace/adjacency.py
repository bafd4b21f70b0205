"""Finds the boundaries that sectors share, finds combined sectors, and merges sectors."""

import dataclasses
import itertools
import math
from collections.abc import Sequence

import numpy as np
import shapely

from data_tools.airspace import volumes

# Outlines within twice this distance touch. Published outlines often have small gaps.
_TOLERANCE_DEG = 0.005
# Over twice the area in which two dilated outlines overlap where only their corners touch.
_MIN_CONTACT_DEG2 = 10 * _TOLERANCE_DEG**2
# A smaller vertical gap, such as FL275 to FL280, contains no cruising level.
_MAX_GAP_FT = 999.0
_TOP_FT = 45_000.0
# A wall of 1 degree by 10,000 ft has as much contact as a floor of 1 square degree.
_FT_PER_DEG = 10_000.0


def compute_contact(sectors: Sequence[volumes.Sector]) -> np.ndarray:
    """Returns `[S, S]` the area of the walls and floors that `sectors` share, in square degrees.

    Sectors that touch only along a line or at a point have no contact.
    """
    prisms = [prism for sector in sectors for prism in _align_prisms(sector, sectors[0])]
    sector_index = np.repeat(np.arange(len(sectors)), [len(sector.prisms) for sector in sectors])
    outlines = np.array([prism.outline for prism in prisms])
    floor_ft, ceiling_ft = np.array([(prism.floor_ft, prism.ceiling_ft) for prism in prisms]).T
    dilated = shapely.buffer(outlines, _TOLERANCE_DEG, quad_segs=2)
    first, second = shapely.STRtree(dilated).query(dilated, predicate="intersects")
    bottom_ft = np.maximum(floor_ft[first], floor_ft[second])
    top_ft = np.minimum(ceiling_ft[first], ceiling_ft[second])
    is_near = (sector_index[first] < sector_index[second]) & (bottom_ft - top_ft <= _MAX_GAP_FT)
    first, second, bottom_ft, top_ft = (a[is_near] for a in (first, second, bottom_ft, top_ft))

    overlap = shapely.intersection(dilated[first], dilated[second])
    floor_area = shapely.area(shapely.buffer(overlap, -2 * _TOLERANCE_DEG, quad_segs=2))
    wall_length = np.where(
        shapely.area(overlap) > _MIN_CONTACT_DEG2, shapely.length(overlap) / 2, 0
    )
    wall_height_ft = np.maximum(np.minimum(top_ft, _TOP_FT) - bottom_ft, 1)
    areas = np.where(top_ft > bottom_ft, wall_length * wall_height_ft / _FT_PER_DEG, floor_area)
    contact = np.zeros((len(sectors), len(sectors)))
    np.add.at(contact, (sector_index[first], sector_index[second]), areas)
    return contact + contact.T


def find_members(sectors: Sequence[volumes.Sector]) -> dict[str, list[str]]:
    """Maps the name of each combined sector in `sectors` to those of its elementary members.

    A sector is combined if its volume is the union of others, within `_TOLERANCE_DEG` laterally.
    Of sectors with the same volume, the first is the only member of the others, so that no
    volume is elementary twice. Keys and members are in the order of `sectors`.
    """
    prisms = [_align_prisms(sector, sectors[0]) for sector in sectors]
    bounds = [shapely.total_bounds([prism.outline for prism in part]) for part in prisms]
    # `[S, 6]` the bounding box, signed so that a box that contains another is not smaller.
    extents = np.array(
        [
            (-west, -south, east, north, -sector.floor_ft, sector.ceiling_ft)
            for sector, (west, south, east, north) in zip(sectors, bounds, strict=True)
        ]
    )
    # Members are smaller, so they are classified first. Rounding ties equal volumes.
    sizes = np.array([_compute_size(part) for part in prisms], np.float32)
    is_elementary = np.zeros(len(sectors), bool)
    members = {}
    for index in np.argsort(sizes, kind="stable").tolist():
        is_within = (extents <= extents[index] + _TOLERANCE_DEG).all(axis=1)
        candidates = np.flatnonzero(is_elementary & is_within).tolist()
        contained = [other for other in candidates if _is_covered(prisms[other], prisms[index])]
        if contained and _is_covered(prisms[index], [p for i in contained for p in prisms[i]]):
            members[index] = [sectors[other].name for other in contained]
        else:
            is_elementary[index] = True
    return {sectors[index].name: members[index] for index in sorted(members)}


def _compute_size(prisms: list[volumes.Prism]) -> float:
    """Returns the volume of the union of `prisms`, in square degrees times feet."""
    return sum(
        shapely.union_all(_select_outlines(prisms, floor_ft)).area * (ceiling_ft - floor_ft)
        for floor_ft, ceiling_ft in itertools.pairwise(_list_levels_ft(prisms))
    )


def _is_covered(prisms: list[volumes.Prism], cover: list[volumes.Prism]) -> bool:
    """Returns whether the union of `cover`, dilated by `_TOLERANCE_DEG`, contains `prisms`."""
    for level_ft in _list_levels_ft(prisms + cover):
        if outlines := _select_outlines(prisms, level_ft):
            union = shapely.union_all(_select_outlines(cover, level_ft))
            if not shapely.covers(union.buffer(_TOLERANCE_DEG, quad_segs=2), outlines).all():
                return False
    return True


def _list_levels_ft(prisms: list[volumes.Prism]) -> list[float]:
    return sorted({ft for prism in prisms for ft in (prism.floor_ft, prism.ceiling_ft)})


def _select_outlines(prisms: list[volumes.Prism], level_ft: float) -> list[shapely.Geometry]:
    return [prism.outline for prism in prisms if prism.floor_ft <= level_ft < prism.ceiling_ft]


def merge_sectors(members: Sequence[volumes.Sector]) -> volumes.Sector:
    """Returns the airspace of all `members`, named `A+B`, without their declared settings.

    It has a `center` only if all `members` have the same one.
    """
    prisms = tuple(prism for member in members for prism in _align_prisms(member, members[0]))
    center = members[0].center if len({member.center for member in members}) == 1 else ""
    return volumes.Sector("+".join(member.name for member in members), prisms, center=center)


def _align_prisms(sector: volumes.Sector, reference: volumes.Sector) -> list[volumes.Prism]:
    """Returns the prisms of `sector`, shifted to within 180 degrees of `reference`."""
    offset = np.array([360 * math.floor((reference.origin[1] - sector.origin[1]) / 360 + 0.5), 0])
    if not offset.any():
        return list(sector.prisms)
    return [
        dataclasses.replace(prism, outline=shapely.transform(prism.outline, lambda p: p + offset))
        for prism in sector.prisms
    ]
