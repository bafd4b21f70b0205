"""Plans an airspace from its tracks, for the command and the Python interface."""

import dataclasses
import functools
import itertools
from collections.abc import Sequence

import numpy as np
import pandas as pd

from data_tools.config import DataConfig
from data_tools.receipt import Receipt, format_names
from experiments.load import day_ahead, given_scheme, schemes, sources, variations
from experiments.load import recording as recordings
from experiments.load.airspace import Airspace, Groups, read_airspace
from experiments.load.settings import PlanSettings
lazy from experiments.load import ahead, earlier, forecaster


@dataclasses.dataclass(frozen=True)
class Plan:
    """The `recording` of an `airspace` and its `receipt`, from which `settings` give a scheme.

    Attributes:
        risks: the forecasts of a plan that is made ahead from a complete recording.
        advice: the decisions of a live plan, whose `recording` is the latest hours of the feed.
        day: the scenarios of `settings.date`, of which `recording` is the most typical.
        given: the scheme of `settings.scheme`.
    """

    settings: PlanSettings
    airspace: Airspace
    recording: recordings.Recording
    receipt: Receipt
    risks: ahead.Risks | None = None
    advice: Sequence[ahead.Advice] = ()
    day: day_ahead.Day | None = None
    given: given_scheme.GivenScheme | None = None

    @property
    def is_live(self) -> bool:
        """Whether the plan follows a live feed."""
        return bool(self.advice)

    @functools.cached_property
    def scheme(self) -> schemes.Scheme:
        """The opening scheme. Unless it is live, its totals are added to `receipt`."""
        if self.advice:
            return ahead.evaluate_advice(self.recording, self.airspace, self.advice)
        if self.risks:
            scheme = ahead.follow_forecasts(
                self.recording, self.airspace, self.settings, self.risks
            )
        elif not self.given:
            scheme = self.optimum
        elif self.day:
            scheme = self.day.evaluate_intervals(self.airspace, *self.given[:2])
        else:
            scheme = schemes.evaluate_intervals(self.recording, self.airspace, *self.given[:2])
        _note_scheme(self, scheme)
        return scheme

    @functools.cached_property
    def optimum(self) -> schemes.Scheme:
        """The best scheme for `day`, or else with hindsight. It has the minutes of `given`."""
        time_s = (self.given or self.day or self.recording).time_s
        if self.day:
            intervals = self.day.plan_intervals(self.airspace, self.settings, self.receipt, time_s)
            return self.day.evaluate_intervals(self.airspace, intervals)
        return schemes.plan_with_hindsight(self.recording, self.airspace, self.settings, time_s)

    @functools.cached_property
    def named_groups(self) -> Groups:
        """The groups of `airspace.named_groups`."""
        return self.airspace.build_groups(np.array(list(self.airspace.named_groups.values())))

    @functools.cached_property
    def statistics(self) -> recordings.Statistics:
        """The statistics of `named_groups`."""
        return self.recording.measure_groups(self.named_groups.masks, self.named_groups.limits)

    @property
    def unobserved_names(self) -> list[str]:
        """The names of the sectors that are unobserved in most minutes."""
        is_unobserved = self.recording.is_observed.mean(axis=0) < 0.5
        return [sector.name for sector in itertools.compress(self.airspace.sectors, is_unobserved)]


def make_plan(
    config: DataConfig, settings: PlanSettings, tracks: pd.DataFrame | None = None
) -> Plan:
    """Returns the plan that `settings` give for `tracks`, or for `config.tracks` if None."""
    receipt, risks = Receipt(), None
    airspace = read_airspace(config, settings, receipt)
    table = None
    if settings.has_scheme:
        table = given_scheme.read_scheme(settings.scheme, config, airspace)
    if settings.horizon_min:
        model = ahead.CandidateForecaster(
            airspace, settings, forecaster.load_predictor(settings.model)
        )
        state_tables = earlier.open_tracks(
            model.forecaster, config, settings.history, receipt, tracks
        )
        observer, chunks, parts = model.forecaster.observer, [], []
        for chunk, part in map(model.forecast_chunk, state_tables):
            chunks.append(chunk)
            parts.append(part)
            schemes.check_size(sum(len(part.time_s) for part in parts), part.load.shape[1])
        risks = forecaster.concatenate_batches(parts)
        model.forecaster.note_training_overlap(receipt, settings.model)
    else:
        observer = recordings.Observer(airspace.sectors)
        chunks = list(
            map(observer.observe_states, sources.iter_state_tables(config, receipt, tracks))
        )
    observer.update_receipt(receipt)
    observer.check_entries(receipt)
    day = None
    if settings.day:
        day = day_ahead.build_day(
            chunks, settings.day, airspace.time_zone, settings.growth, receipt
        )
        recording = day.typical_recording
    else:
        recording = variations.apply_growth(
            recordings.join_recordings(chunks, receipt), settings.growth
        )
    if settings.growth != 1:
        action = "copied and shifted in time" if settings.growth > 1 else "removed"
        receipt.add_note("Growth", f"{settings.growth - 1:+.0%}: whole flights are {action}")
    given = None
    if table:
        given = table.resolve_intervals(day.time_s if day else recording.time_s, airspace, receipt)
    return Plan(settings, airspace, recording, receipt, risks, day=day, given=given)


def _format_totals(scheme: schemes.Scheme, is_expected: bool) -> str:
    return (
        "{position_hours:,.1f} position-hours, at most {max_positions} positions, "
        "{reconfigurations:,} reconfigurations, {overload_minutes:,} overloaded sector-minutes"
    ).format_map(schemes.summarise_scheme(scheme.rows)) + " expected" * is_expected


def _note_scheme(plan: Plan, scheme: schemes.Scheme) -> None:
    receipt = plan.receipt
    receipt.add_note("Scheme", _format_totals(scheme, bool(plan.day)))
    if plan.given:
        receipt.add_note("Optimum", _format_totals(plan.optimum, bool(plan.day)))
    if hours := schemes.summarise_scheme(scheme.rows)["unobserved_hours"]:
        receipt.add_note(
            "Scheme", f"rows of {hours:,.1f} more hours are unobserved, and count as no position"
        )
    if len(plan.airspace.sectors) > 1 and (names := plan.unobserved_names):
        receipt.add_note("Scheme", f"mostly unobserved: {format_names(names)}; --select omits them")
