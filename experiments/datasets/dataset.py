"""Labelled sector-minutes, and reading them from files."""

import dataclasses
import functools
import hashlib
from collections.abc import Sequence

import numpy as np
import pandas as pd

from data_tools import config as data_settings
from data_tools import samples, stored
from data_tools.airspace import sectors
from data_tools.annotations import ratings
from data_tools.receipt import Receipt
from experiments.datasets import digests
from experiments.load import sources
from hgrl_jax import columns, density, errors, levels, minutes, trained
from hgrl_jax.evaluation import splits
from hgrl_jax.models import base

type Outlines = dict[str, list[np.ndarray]]


@dataclasses.dataclass(frozen=True)
class Dataset:
    """`B` sector-minutes and their labels.

    Attributes:
        name: a hash of the data settings.
        minutes: the snapshots.
        value: `[B]` the proxy or the rating; NaN where there is none.
        num_levels: `C`.
        labels: `proxy` or `ratings`.
        receipt: a summary of the rows read and dropped.
        outlines_nm: the `[V, 2]` rings of each sector, in its own plane.
        span_s: `[B, 2]` the first and last minute of the ratings behind each label, if any.
        recordings: the recording of each sector, if there are several.
        coverage: the fraction of each sector's minutes that were observed.
        inputs: the SHA-256 of each input file.
        rater_agreement: the result of `votes.measure_agreement`, if the labels are ratings.
    """

    name: str
    minutes: minutes.Minutes
    value: np.ndarray
    num_levels: int
    labels: str
    receipt: str = ""
    outlines_nm: Outlines = dataclasses.field(default_factory=dict)
    span_s: np.ndarray | None = None
    recordings: dict[str, str] = dataclasses.field(default_factory=dict)
    coverage: dict[str, float] = dataclasses.field(default_factory=dict)
    inputs: dict[str, str] = dataclasses.field(default_factory=dict)
    rater_agreement: dict[str, float | None] = dataclasses.field(default_factory=dict)

    @property
    def traffic(self) -> str:
        """`real` or `simulated`."""
        return "simulated" if self.minutes.constants["simulated"].any() else "real"

    @property
    def labeled(self) -> np.ndarray:
        """`[B]` mask of the minutes that have a label."""
        return np.isfinite(self.value)

    @functools.cached_property
    def fingerprint(self) -> str:
        """A hash of the labels, and of every column of the snapshots that training reads."""
        table, digest = self.minutes, hashlib.sha256(f"{self.labels}{self.num_levels}".encode())
        parts = [table.time_s, table.sector, table.counts, self.value, self.span_s]
        # Run directories of version 0.2 store hashes without these, which only decide overload.
        excluded = (columns.ENTRIES, *columns.LIMITS)
        parts += [values for name, values in table.constants.items() if name not in excluded]
        for part in (*parts, *table.rows.values()):
            if part is not None:
                values = part.astype(object) if part.dtype.kind == "U" else part.ravel()
                digest.update(pd.util.hash_array(values).data)
        return digest.hexdigest()

    def assign_blocks(self, index: np.ndarray) -> np.ndarray:
        """Returns the block of time of the minutes at `index`; a rating lies in one block."""
        center_s = self.minutes.time_s if self.span_s is None else self.span_s.sum(axis=1) // 2
        return splits.assign_blocks(center_s[index])

    def take(self, mask: np.ndarray) -> Dataset:
        """Returns the minutes where `mask`, `[B]`, is true."""
        span_s = None if self.span_s is None else self.span_s[mask]
        return dataclasses.replace(
            self, minutes=self.minutes.take(mask), value=self.value[mask], span_s=span_s
        )

    def compute_cuts(self, index: np.ndarray) -> np.ndarray:
        """Returns `[C - 1]` level cuts for the training samples at `index`."""
        if self.labels == "ratings":
            return levels.make_rating_cuts(self.num_levels)
        return levels.quantile_cuts(self.value[index], self.num_levels)

    def select_samples(
        self, inputs: object, index: np.ndarray, cuts: np.ndarray, **fields: np.ndarray
    ) -> base.Samples:
        """Returns the samples at `index` of `inputs`, with `cuts` and other `fields`."""
        rated = self.labels == "ratings"
        return base.Samples(inputs, index, self.value[index], cuts, rated=rated, **fields)


def _compute_proxy_labels(snapshots: minutes.Minutes) -> np.ndarray:
    """Returns `[B]` labels; NaN for an always empty sector, which would only shift the cuts."""
    entered_sectors = np.unique(snapshots.sector[snapshots.inside().counts > 0])
    return np.where(np.isin(snapshots.sector, entered_sectors), density.proxy(snapshots), np.nan)


def read_outlines(data: data_settings.DataConfig) -> Outlines:
    """Returns the outlines of each sector of `data`, in NM from its origin."""
    airspaces = sectors.read(data) if data.sectors else []
    return {sector.name: sector.get_outlines_nm() for sector in airspaces}


def _read_traffic(
    data: data_settings.DataConfig, forecaster: trained.ForecasterSource | None
) -> tuple[pd.DataFrame, str, Outlines]:
    """Returns the snapshot table, receipt and sector outlines of `data`."""
    receipt = Receipt()
    tables = sources.iter_snapshot_tables(data, receipt, None, forecaster)
    table = pd.concat(tables, join="inner", ignore_index=True)
    return table, str(receipt), read_outlines(data)


def _read_recordings(
    data: data_settings.DataConfig,
    entries: Sequence[str],
    forecaster: trained.ForecasterSource | None,
) -> tuple[pd.DataFrame, str, Outlines, dict[str, str]]:
    """Joins `_read_traffic` of `entries`, and also returns the entry of each sector.

    A sector name that is already in use gets its entry as a prefix.
    """
    tables, receipts = [], []
    all_outlines: Outlines = {}
    recordings: dict[str, str] = {}
    for entry in entries:
        is_sample = entry in samples.TRACKS
        if not is_sample and not stored.is_table(entry, data):
            raise errors.InputError(
                f"recordings has {entry}, which is neither a sample nor a snapshot table. Convert "
                "it with python -m data_tools.prepare --tracks=FILE --sectors=FILE --out=FILE."
            )
        entry_data = dataclasses.replace(data, tracks=entry, sectors=entry if is_sample else "")
        table, receipt, outlines = _read_traffic(entry_data, forecaster)
        names = {n: f"{entry}/{n}" if n in recordings else n for n in table["sector"].unique()}
        tables.append(table.assign(sector=table["sector"].map(names).astype("str")))
        receipts.append(receipt)
        all_outlines |= {names[name]: rings for name, rings in outlines.items()}
        recordings |= dict.fromkeys(names.values(), entry)
    table = pd.concat(tables, join="inner", ignore_index=True)
    return table, "\n\n".join(receipts), all_outlines, recordings


def _attach_ratings(data: Dataset, rated: ratings.Ratings) -> Dataset:
    """Returns `data` labelled by `rated`."""
    time_s, first_s, last_s = (
        np.asarray(rated.table[name], "datetime64[s]").astype(np.int64)
        for name in ("time", "first", "last")
    )
    index = data.minutes.find_minutes(time_s, np.asarray(rated.table["sector"], str))
    value, span_s = np.full(len(data.minutes), np.nan), np.stack([data.minutes.time_s] * 2, axis=1)
    value[index], span_s[index] = rated.table["level"], np.stack([first_s, last_s], axis=1)
    return dataclasses.replace(
        data,
        value=value,
        num_levels=rated.num_levels,
        labels="ratings",
        receipt=f"{data.receipt}\n{rated}",
        span_s=span_s,
        rater_agreement=rated.agreement,
    )


def read(
    data: data_settings.DataConfig,
    proxy_levels: int = 4,
    recordings: Sequence[str] = (),
    *,
    forecaster: trained.ForecasterSource | None = None,
) -> Dataset:
    """Returns every sector-minute of `data`, or of `recordings`; unobserved ones have no label.

    `proxy_levels` applies if `data` sets neither ratings nor `num_levels`. The forecasts of the
    weights `forecaster` are added if all of the input allows them.
    """
    table, receipt, outlines, sector_recordings = (
        _read_recordings(data, recordings, forecaster)
        if recordings
        else (*_read_traffic(data, forecaster), {})
    )
    snapshots = minutes.Minutes.from_table(table)
    coverage = pd.Series(snapshots.constants["has_data"]).groupby(snapshots.sector).mean()
    paths = recordings or (data.tracks, "" if data.sectors in samples.SECTORS else data.sectors)
    loaded = Dataset(
        "",
        snapshots,
        np.zeros(0) if data.ratings else _compute_proxy_labels(snapshots),
        data.num_levels or proxy_levels,
        "proxy",
        receipt,
        outlines,
        recordings=sector_recordings,
        coverage=coverage.to_dict(),
        inputs=digests.compute_input_digests([*paths, data.instructions, data.ratings]),
    )
    return _attach_ratings(loaded, ratings.read(data, table)) if data.ratings else loaded
