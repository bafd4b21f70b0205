"""Excludes reports by squawk or emitter category, as for uncontrolled traffic."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from data_tools.config import DataConfig, format_flag
from data_tools.readers import values
from data_tools.receipt import Receipt
from hgrl_jax import errors

# Many formats state a code in only some reports. It applies to later ones for this long.
_MAX_CODE_AGE_S = 1_800.0
# Bounds the memory of a live feed. It exceeds the number of aircraft in flight worldwide.
_MAX_AIRCRAFT_COUNT = 2**16
# The emitter category of each of OpenSky's numbers, from 2.
_OPENSKY_CATEGORIES: dict[float, str] = dict(
    enumerate([f"{letter}{number}" for letter in "ABC" for number in range(1, 8)], start=2)
)


def convert_opensky_category(number: object) -> str | None:
    """Returns the emitter category, such as `A1`, of OpenSky's `number`; None if unknown."""
    return _OPENSKY_CATEGORIES.get(number) if isinstance(number, int | float) else None


class CodeFilter:
    """Finds the reports whose `name`, `squawk` or `category`, is one of `codes`."""

    def __init__(self, name: str, codes: frozenset[str]) -> None:
        self.name, self._codes = name, codes
        # The last stated code of each aircraft in the earlier batches, in order of time.
        self._last_codes = pd.DataFrame(
            {
                "time_s": np.zeros(0),
                "identifier": pd.array([], "str"),
                "is_excluded": np.zeros(0),
            }
        )

    def find_excluded(self, reports: pd.DataFrame, column: pd.Series) -> np.ndarray:
        """Returns a mask of the next batch, `reports`, whose stated codes are `column`.

        A report without a code takes the last earlier one of its aircraft.
        """
        cells = values.parse_text(column).str.upper()
        cells = cells.mask(values.is_blank(cells)).str.replace(r"\.0$", "", regex=True)
        if self.name == "squawk":  # A number has lost its leading zeros.
            cells = cells.str.pad(4, fillchar="0")
        is_stated = cells.notna().to_numpy()
        is_excluded = cells.isin(self._codes).to_numpy()
        rows = reports[["time_s", "identifier"]].reset_index(drop=True)
        stated = rows.assign(is_excluded=is_excluded.astype(float))[is_stated]
        stated = pd.concat([self._last_codes, stated]).sort_values(["time_s", "is_excluded"])
        unstated = rows[~is_stated].sort_values("time_s")
        filled = pd.merge_asof(
            unstated, stated, on="time_s", by="identifier", tolerance=_MAX_CODE_AGE_S
        )
        last_codes = stated.drop_duplicates("identifier", keep="last")
        self._last_codes = last_codes.tail(_MAX_AIRCRAFT_COUNT)
        is_excluded = is_excluded.copy()
        is_excluded[unstated.index] = filled["is_excluded"] == 1
        return is_excluded

    @property
    def has_codes(self) -> bool:
        """Whether any report has stated a code."""
        return bool(len(self._last_codes))


class Exclusions:
    """Applies `config.exclude_squawks` and `config.exclude_categories` to successive batches."""

    def __init__(self, config: DataConfig, receipt: Receipt) -> None:
        self._receipt = receipt
        self._filters = [CodeFilter(*item) for item in config.parse_excluded_codes().items()]

    def filter_reports(self, reports: pd.DataFrame, codes: Mapping[str, pd.Series]) -> pd.DataFrame:
        """Returns `reports` without the excluded ones. `codes` are their columns, by name."""
        is_retained = np.ones(len(reports), bool)
        for code_filter in self._filters:
            column = codes.get(code_filter.name, pd.Series(None, reports.index, "str"))
            is_excluded = code_filter.find_excluded(reports, column) & is_retained
            self._receipt.dropped[f"excluded by {code_filter.name}"] += int(is_excluded.sum())
            is_retained &= ~is_excluded
        return reports if is_retained.all() else reports[is_retained]

    def check_codes(self) -> None:
        """Raises `InputError` if the input has reports, and none states a code to exclude by."""
        for code_filter in self._filters:
            if self._receipt.rows and not code_filter.has_codes:
                raise errors.InputError(
                    f"No report states a {code_filter.name}, so none can be excluded by it. If a "
                    f"column has it, set {format_flag('columns', f'{code_filter.name}=NAME')}."
                )
