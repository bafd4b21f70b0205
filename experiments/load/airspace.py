"""Reads the elementary sectors of a plan, and the groups in which they may be merged."""

import dataclasses
import datetime
import functools
import itertools
import re
from collections.abc import Container, Sequence
from typing import NamedTuple

import numpy as np

from data_tools.airspace import adjacency, sectors, volumes
from data_tools.config import DataConfig
from data_tools.receipt import Receipt, format_names
from experiments.load import settings
from hgrl_jax import errors
from hgrl_jax.forecasting import local_days
from hgrl_jax.load import overload as overloads
from hgrl_jax.planning import candidates, configurations

MAX_SECTORS = 500


class Groups(NamedTuple):
    """`G` groups of `S` `sectors`, as bool `[G, S]` `masks`, and their `limits`."""

    sectors: Sequence[volumes.Sector]
    masks: np.ndarray
    limits: overloads.Limits


@dataclasses.dataclass(frozen=True)
class Airspace:
    """`S` elementary sectors and their configurations.

    Attributes:
        sectors: sorted by name.
        diagram: the candidate groups and their configurations.
        unions: the `[S]` mask of each sector that was selected together with its members.
        combined: those of them that the sectors' file lists, which have their own name and limits.
        display_order: `[S]` sector indices, with sectors that merge readily adjacent.
        criteria: the criteria of an overload.
    """

    sectors: list[volumes.Sector]
    diagram: configurations.Diagram
    unions: dict[str, np.ndarray]
    combined: list[volumes.Sector]
    display_order: np.ndarray
    criteria: list[str]

    @property
    def named_groups(self) -> dict[str, np.ndarray]:
        """The `[S]` mask of each elementary sector, then of each of `unions`, by name."""
        names = (sector.name for sector in self.sectors)
        return dict(zip(names, np.eye(len(self.sectors), dtype=bool), strict=True)) | self.unions

    @functools.cached_property
    def time_zone(self) -> datetime.tzinfo:
        """The zone of the local clock."""
        return local_days.find_time_zone(*self.sectors[0].origin)

    @functools.cached_property
    def candidates(self) -> Groups:
        """The groups of `diagram`."""
        return self.build_groups(self.diagram.groups)

    def build_groups(self, masks: np.ndarray) -> Groups:
        """Returns the groups of `[G, S]` `masks`.

        A group takes the lowest limits of its members, unless it is a combined sector that
        declares any.
        """
        limits = overloads.merge_limits(overloads.stack_limits(self.sectors, self.criteria), masks)
        for sector in self._merged:
            if np.isfinite([getattr(sector, name) for name in overloads.DECLARED]).any():
                is_equal = (masks == self.unions[sector.name]).all(axis=1)
                for field, declared_value in zip(
                    limits, overloads.stack_limits([sector], self.criteria), strict=True
                ):
                    field[is_equal] = declared_value
        return Groups(self.sectors, masks, limits)

    def format_name(self, group: np.ndarray) -> str:
        """Returns the name of `[S]` `group`: a combined sector's, or its members' joined by `+`.

        Members are in parentheses if the result could otherwise be read as another sector.
        """
        for sector in self._merged:
            if np.array_equal(group, self.unions[sector.name]):
                return sector.name
        names = [sector.name for sector in itertools.compress(self.sectors, group)]
        joined = "+".join(names)
        is_ambiguous = "+" in "".join(names) or any(s.name == joined for s in self.sectors)
        return "+".join(f"({n})" for n in names) if is_ambiguous and len(names) > 1 else joined

    @functools.cached_property
    def _merged(self) -> list[volumes.Sector]:
        """The `combined` sectors, less those that only duplicate an elementary one."""
        return [sector for sector in self.combined if self.unions[sector.name].sum() > 1]


def check_criteria(names: Sequence[str], limits: overloads.Limits, receipt: Receipt) -> None:
    """Raises `InputError` if no sector can be overloaded; notes in `receipt` those that cannot."""
    is_unlimited = np.isnan(limits.load) & ~limits.has_count_limit
    if is_unlimited.all():
        raise errors.InputError(
            "overload is 'limits', but no sector declares peak_occupancy, sustained_occupancy or "
            "hourly_capacity. Declare them, or write them with plan --calibrate=FILE.geojson."
        )
    if is_unlimited.any():
        unlimited = format_names(list(itertools.compress(names, is_unlimited)))
        receipt.add_note("Limits", f"none is declared, so these are never overloaded: {unlimited}")


def read_sectors(config: DataConfig, overload: str, receipt: Receipt) -> Groups:
    """Returns each sector of `config` as a group of one, with the criteria `overload`."""
    selected = sectors.read(config, receipt)
    limits = overloads.stack_limits(selected, settings.parse_criteria(overload))
    check_criteria([sector.name for sector in selected], limits, receipt)
    return Groups(selected, np.eye(len(selected), dtype=bool), limits)


def read_airspace(config: DataConfig, options: settings.PlanSettings, receipt: Receipt) -> Airspace:
    """Returns the sectors of `config` with the candidates of `options`, updating `receipt`."""
    selected, union_names = (
        read_sectors(config, options.overload, receipt).sectors,
        config.parse_pairs("unions"),
    )
    members = adjacency.find_members(selected)
    elementary = [sector for sector in selected if sector.name not in members]
    names = [sector.name for sector in elementary]
    unions = {name: np.isin(names, member_names) for name, member_names in members.items()}
    _reject_partial_unions(elementary, union_names)
    combined = [s for s in selected if s.name in members and s.name not in union_names]
    if len(elementary) > MAX_SECTORS:
        raise errors.InputError(
            f"There are {len(elementary):,} sectors and the limit of a plan is {MAX_SECTORS}; "
            "select a subset with --select=NAMES."
        )
    contact = adjacency.compute_contact(elementary)
    if options.groups:
        masks = [parse_group(t, names, unions) for t in options.groups.split(",") if t.strip()]
        diagram = configurations.build_diagram(np.array(masks, bool).reshape(-1, len(names)))
        description, hierarchy = "the listed groups and each sector alone", diagram.groups
    else:
        centers = np.array([sector.center for sector in elementary])
        is_foreign = (centers[:, None] != centers) & (centers[:, None] != "") & (centers != "")
        listed = [unions[sector.name] for sector in combined]
        diagram, area_size = candidates.build_default_diagram(contact * ~is_foreign, listed)
        hierarchy = candidates.build_merge_tree(contact * ~is_foreign)
        description = "every connected group" + " of one centre" * bool(contact[is_foreign].any())
        if area_size < len(elementary):
            receipt.add_note("Candidates", "all connected groups exceed the limit; see --groups")
            description += f" within areas of up to {area_size} sectors, and unions of areas"
    options.check_positions(diagram.min_positions)
    receipt.add_note("Candidates", description)
    count = diagram.configuration_count
    receipt.add_note(
        "Candidates",
        f"{len(diagram.groups):,} groups in {count:{',.0f' if count < 1e12 else '.1e'}} "
        "configurations",
    )
    singletons = np.eye(len(elementary), dtype=bool)
    order = configurations.sort_sectors(np.concatenate([hierarchy, singletons]))
    return Airspace(
        elementary, diagram, unions, combined, order, settings.parse_criteria(options.overload)
    )


def _reject_partial_unions(elementary: list[volumes.Sector], union_names: Container[str]) -> None:
    for union in (sector for sector in elementary if sector.name in union_names):
        for other in elementary:
            if other is not union and all(prism in union.prisms for prism in other.prisms):
                raise errors.InputError(
                    f"The union {union.name} overlaps {other.name}. Select all of its members "
                    "with it, or none."
                )


def parse_group(text: str, names: list[str], unions: dict[str, np.ndarray]) -> np.ndarray:
    """Returns the mask of the sector `names` in `text`: globs or `unions`, joined by `+`.

    It reads the result of `Airspace.format_name`.
    """
    text, known_names = text.strip(), [*names, *unions]
    terms = text[1:-1].split(")+(") if re.fullmatch(r"\(.*\)\+\(.*\)", text) else []
    mask = np.zeros(len(names), bool)
    for term in terms or sectors.split_terms(text, known_names):
        is_glob = not {"*", "?", "["}.isdisjoint(term) and term.strip() not in unions
        for name in sectors.match_names(names if is_glob else known_names, [term]):
            mask |= unions[name] if name in unions else np.equal(names, name)
    return mask
