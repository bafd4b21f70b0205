"""Separates aircraft that share an identifier, and detects rebroadcast copies of an aircraft."""

import numpy as np
import pandas as pd
lazy from scipy import spatial

from data_tools.readers import times
from data_tools.tracks import lookback, spikes
from data_tools.tracks.lookback import Columns
from hgrl_jax import units

SHARING_S = 130
SEPARATOR = "/"
# One corrupted report causes two switches.
_MIN_SWITCH_COUNT = 3
# readsb's prefix of an address that is not an ICAO address, such as a TIS-B track number.
_ANONYMOUS_PREFIX = "~"
_TWIN_NM, _TWIN_FT, _TWIN_KT = 1.0, 400.0, 80.0
# These allow for a manoeuvre since the last report under the old callsign.
_RENAMED_NM, _RENAMED_FT, _RENAMED_KT = 2.0, 800.0, 250.0
# A callsign is new after this long without a report.
_CALLSIGN_GAP_S = 120
# The next report is due after this fraction of the previous interval, which allows for jitter.
_DUE_FRACTION = 0.8
# One aircraft stays within this distance even if its times are truncated to the minute.
_MAX_MINUTE_NM = 15.0


def flag_switches(rows: Columns) -> np.ndarray:
    """Flags `rows` that are unreachable from a predecessor with another airframe or callsign."""
    is_switch = np.zeros(len(rows["row"]), bool)
    for name in ("airframe", "callsign"):
        codes = rows[name]
        is_switch[1:] |= (codes[1:] != codes[:-1]) & (codes[1:] >= 0) & (codes[:-1] >= 0)
    index = np.flatnonzero(is_switch & lookback.flag_unchanged(rows["aircraft"]))
    is_switch[:] = False
    is_switch[index] = np.logical_or(*lookback.flag_unreachable(rows, index, index - 1))
    return is_switch


def flag_shared(rows: Columns, is_switch: np.ndarray) -> np.ndarray:
    """Flags `rows` whose identifier has had repeated `is_switch` rows within `SHARING_S`."""
    switches = np.flatnonzero(is_switch)
    aircraft, time_s = rows["aircraft"], rows["time_s"]
    is_shared = np.zeros(len(aircraft), bool)
    if len(switches) >= _MIN_SWITCH_COUNT:
        index = np.flatnonzero(np.isin(aircraft, aircraft[switches]))
        keys = aircraft[index] + 1j * time_s[index]
        ends, starts = (aircraft[switches] + 1j * time_s[switches - lag] for lag in (0, 1))
        counts = np.searchsorted(ends, keys, side="right")
        counts -= np.searchsorted(starts, keys - 1j * SHARING_S, side="right")
        is_shared[index] = counts >= _MIN_SWITCH_COUNT
    return is_shared


def find_doubled_aircraft(rows: Columns, interval_s: np.ndarray) -> np.ndarray:
    """Returns the aircraft of `rows` that repeatedly move far in an `interval_s` of 0."""
    index = np.flatnonzero(interval_s == 0)
    is_far = lookback.flag_unreachable(rows, index, index - 1)[0]
    far_rows = index[is_far]
    return np.flatnonzero(np.bincount(rows["aircraft"][far_rows]) >= _MIN_SWITCH_COUNT)


def find_distant_rows(rows: Columns, interval_s: np.ndarray) -> np.ndarray:
    """Returns the unshared `rows` over `_MAX_MINUTE_NM` from another in an `interval_s` of 0."""
    index = np.flatnonzero((interval_s == 0) & ~rows["shared"])
    east_nm, north_nm, _ = lookback.compute_displacement(rows, index, index - 1)
    is_placeholder = spikes.flag_origin(rows, index) | spikes.flag_origin(rows, index - 1)
    return index[(np.hypot(east_nm, north_nm) > _MAX_MINUTE_NM) & ~is_placeholder]


def rename_shared(
    rows: Columns, is_shared: np.ndarray, names: dict[str, pd.Index]
) -> tuple[np.ndarray, pd.Index]:
    """Returns new `aircraft` codes and identifiers, with `IDENTIFIER/LABEL` where `is_shared`.

    Args:
        rows: reports. Each shared one has an airframe or a callsign, which is its label.
        is_shared: the result of `flag_shared`.
        names: the strings that `aircraft`, `airframe` and `callsign` index.
    """
    parent, airframe, callsign = (
        pd.Series(names[name].array.take(rows[name][is_shared], allow_fill=True))
        for name in ("aircraft", "airframe", "callsign")
    )
    label = airframe.mask(airframe == parent).fillna(callsign).fillna(airframe)
    renamed = pd.Index(parent + SEPARATOR + label)
    identifiers = names["aircraft"].append(renamed).unique().sort_values()
    aircraft = identifiers.get_indexer(names["aircraft"])[rows["aircraft"]]
    aircraft[is_shared] = identifiers.get_indexer(renamed)
    return aircraft, identifiers


def compute_handover_s(rows: Columns) -> np.ndarray:
    """Returns when each aircraft of `rows` next reports, whether it is renamed or not."""
    keys = [rows[name] for name in ("parent", "airframe", "callsign")]
    order = np.lexsort((rows["time_s"], *keys))
    is_same = np.all([lookback.flag_unchanged(key[order]) for key in keys], axis=0)[1:]
    handover_s = np.full(len(order), np.inf)
    predecessors = order[:-1][is_same]
    successors = order[1:][is_same]
    handover_s[predecessors] = rows["time_s"][successors]
    return handover_s


def flag_twins(states: pd.DataFrame) -> np.ndarray:
    """Flags anonymous aircraft that share the position and velocity of one with an ICAO address.

    Args:
        states: a table of `time`, `flight`, `latitude`, `longitude`, `altitude_ft`,
            `groundspeed_kt` and `track_deg` at whole minutes.
    """
    is_anonymous = states["flight"].str.startswith(_ANONYMOUS_PREFIX, na=False).to_numpy(bool)
    if not is_anonymous.any():
        return is_anonymous
    points = _embed_states(states, _TWIN_NM, _TWIN_FT, _TWIN_KT)
    is_identified = ~is_anonymous & states["flight"].notna().to_numpy()
    tree = spatial.KDTree(points[is_identified], balanced_tree=False)
    is_twin = np.zeros(len(states), bool)
    is_twin[is_anonymous] = np.isfinite(tree.query(points[is_anonymous], distance_upper_bound=1)[0])
    return is_twin


def flag_callsign_twins(states: pd.DataFrame) -> np.ndarray:
    """Flags aircraft with the callsign, position and velocity of one whose `flight` sorts first.

    `states` has `callsign` and the columns of `flag_twins`.
    """
    callsign = pd.factorize(states["callsign"])[0]
    minute = times.to_epoch_seconds(states["time"]).astype(np.int64) // units.SECONDS_PER_MINUTE
    is_repeated = pd.Index(callsign * 2**32 + minute).duplicated(keep=False)
    is_twin = np.zeros(len(states), bool)
    if len(index := np.flatnonzero(is_repeated & (callsign >= 0))):
        index = index[states["flight"].iloc[index].argsort()]
        points = _embed_states(states.iloc[index], _TWIN_NM, _TWIN_FT, _TWIN_KT)
        tree = spatial.KDTree(np.column_stack([points, 2 * callsign[index]]))
        later = tree.query_pairs(1, output_type="ndarray")[:, 1]
        is_twin[index[later]] = True
    return is_twin


def measure_callsigns(reports: Columns, states: Columns, is_callsign: np.ndarray) -> Columns:
    """Returns the `callsign_age_s` and `is_overdue` of `states`, for `flag_renamed`.

    The age is the time since the callsign appeared in `reports`. It is NaN unless `is_callsign`,
    which flags the states that have no identifier but their callsign.
    """
    index, age_s = states["report"], np.full(len(is_callsign), np.nan)
    if is_callsign.any():
        starts = np.flatnonzero(lookback.compute_interval_s(reports) > _CALLSIGN_GAP_S)
        first = starts[np.searchsorted(starts, index, side="right") - 1]
        age_s = np.where(is_callsign, states["time_s"] - reports["position_s"][first], np.nan)
    is_overdue = states["report_age_s"] >= _DUE_FRACTION * reports["interval_s"][index]
    return {"callsign_age_s": age_s, "is_overdue": is_overdue & is_callsign}


def flag_renamed(states: pd.DataFrame) -> np.ndarray:
    """Flags overdue `states` that coincide with a callsign that appeared after their last report.

    `states` has the columns of `flag_twins` and `measure_callsigns`, and `report_age_s`.
    """
    is_renamed = np.zeros(len(states), bool)
    if len(old := np.flatnonzero(states["is_overdue"])):
        report_age_s, callsign_age_s = states[["report_age_s", "callsign_age_s"]].to_numpy().T
        new = np.flatnonzero(callsign_age_s < report_age_s[old].max())
        old_tree, new_tree = (
            spatial.KDTree(_embed_states(states.iloc[index], _RENAMED_NM, _RENAMED_FT, _RENAMED_KT))
            for index in (old, new)
        )
        pairs = old_tree.sparse_distance_matrix(new_tree, 1, output_type="ndarray")
        old, new = old[pairs["i"]], new[pairs["j"]]
        is_newer = callsign_age_s[new] < report_age_s[old]
        is_renamed[old[is_newer]] = True
    return is_renamed


def _embed_states(
    states: pd.DataFrame, unit_nm: float, unit_ft: float, unit_kt: float
) -> np.ndarray:
    """Returns `[R, 7]` time, position and velocity in these units. Minutes are 60 units apart."""
    latitude, longitude, track = (
        np.radians(states[name].to_numpy()) for name in ("latitude", "longitude", "track_deg")
    )
    position = [*np.cos(latitude) * [np.cos(longitude), np.sin(longitude)], np.sin(latitude)]
    velocity_kt = states["groundspeed_kt"].to_numpy() * [np.sin(track), np.cos(track)]
    return np.column_stack(
        [
            times.to_epoch_seconds(states["time"]),
            *np.multiply(position, units.EARTH_RADIUS_NM / unit_nm),
            states["altitude_ft"] / unit_ft,
            *velocity_kt / unit_kt,
        ]
    )
