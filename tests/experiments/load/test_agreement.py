"""`rate`, `forecast`, `plan` and their pages agree, for random traffic, sectors and limits."""

import re

import numpy as np
import pandas as pd
import pytest

from data_tools import pipeline
from data_tools.airspace import export, sectors
from data_tools.config import DataConfig
from experiments import api
from experiments.commands import forecast, rate
from experiments.load import airspace, capacity, forecaster, planner
from experiments.load.settings import PlanSettings
from experiments.reports import plan_report, rating_report
from hgrl_jax import density, errors, minutes
from hgrl_jax.forecasting import predictors
from hgrl_jax.load import overload
from tests.support import planning, traffic


def make_case(seed, directory):
    """Returns 90 minutes of tracks, and the path of four sectors with random limits."""
    random = np.random.default_rng(seed)
    flights = [
        traffic.make_flight(
            f"{0x400000 + index:x}",
            range(start_s, min(start_s + 900, 5400), 20),
            latitude=random.uniform(-0.4, 0.4),
            longitude=random.uniform(-1, 1),
            altitude=random.choice([31_000, 33_000, 35_000, 36_000]),
            track=random.uniform(0, 360),
            rate=random.choice([0, 0, -500, 500]),
        )
        for index, start_s in enumerate(random.integers(5200, size=110).tolist())
    ]
    wall, level = random.uniform(-0.4, 0.4), int(random.choice([325, 345]))
    choices = [
        {"peak_occupancy": int(random.integers(3, 9))},
        {"sustained_occupancy": int(random.integers(2, 6)), "sustained_minutes": 4},
        {"hourly_capacity": int(random.integers(15, 50))},
        {"reference_density": random.uniform(8, 30)},
    ]
    boxes = [
        (w, e, f, c) for w, e in [(-1, wall), (wall, 1)] for f, c in [(245, level), (level, 660)]
    ]
    features = [
        traffic.make_feature(west, -1, east, 1, name=name, floor_fl=floor, ceiling_fl=top, **limits)
        for name, (west, east, floor, top), limits in zip(
            "ABCD", boxes, random.permutation(choices), strict=True
        )
    ]
    tracks = traffic.concat_tracks(*flights).assign(simulated=True)
    return tracks, traffic.write_geojson(directory, *features)


@pytest.mark.parametrize("seed", range(3))
def test_every_command_gives_a_group_the_figures_of_the_same_volume(seed, tmp_path, monkeypatch):
    monkeypatch.setattr(forecaster, "load_predictor", lambda _: predictors.predict_dead_reckoning)
    tracks, path = make_case(seed, tmp_path)
    plan = planner.make_plan(DataConfig(sectors=path), PlanSettings(horizon_min=15), tracks)
    _, masks, limits = plan.airspace.candidates
    names = [plan.airspace.format_name(mask) for mask in masks]
    unions = ",".join(f"{name}={name}" for name in names if "+" in name)
    config = DataConfig(sectors=path, unions=unions, select="*")
    rating = rate.Session(config, None, 0, frame=tracks)
    report = rating_report.Report(config, None)
    rated = pd.concat(rating.iter_rows(report.record_batches(rating.rated)))
    by_sector = rated.assign(is_overloaded=rated["overload"] != "").pivot(
        index="time", columns="sector"
    )
    statistics = plan.recording.measure_groups(masks, limits)
    for column, values in [
        ("aircraft", statistics.measures[..., overload.AIRCRAFT]),
        ("dynamic_density", statistics.measures[..., overload.DENSITY]),
        ("load", statistics.load),
        ("entries", statistics.entries),
        ("is_overloaded", statistics.is_overloaded),
    ]:
        np.testing.assert_allclose(by_sector[column][names].astype(float), values, atol=1e-5)
    assert set("+".join(rated["overload"]).split("+")) == {"", *overload.CAUSES}
    # The label evaluates pairs in the sector's plane, so one on a threshold may differ.
    table = minutes.Minutes.from_table(pipeline.snapshot_table(config, tracks)[0])
    assert (
        np.isclose(density.compute_dynamic_density(table), rated["dynamic_density"]).mean() > 0.98
    )

    horizons_min = [15, 20, 25, 30]
    session = forecast.Session(config, "pretrained", horizons_min)
    groups = airspace.read_sectors(config, "load,limits", session.receipt)
    model = forecaster.Forecaster(groups, predictors.predict_dead_reckoning, horizons_min)
    (states,) = pipeline.iter_state_tables(config, session.receipt, tracks)
    observed = forecaster.concatenate_batches(model.iter_forecasts(states)).observed
    is_overloaded = overload.flag_overload(observed, groups.limits)
    np.testing.assert_array_equal(is_overloaded, by_sector["is_overloaded"])
    rows = pd.concat(session.iter_rows([states]))
    risk = rows.pivot_table("overload_probability", "time", "sector")[names]
    risk = risk[risk.index.minute % 5 == 0]
    np.testing.assert_allclose(risk, plan.risks.probability, atol=1e-3)

    for row in plan.scheme.rows.itertuples():
        is_open = (row.start <= by_sector.index) & (by_sector.index < row.end)
        assert row.overload_minutes == by_sector["is_overloaded"][row.sector][is_open].sum()
    total = plan.scheme.rows["overload_minutes"].sum()
    assert f"{total} overloaded" in re.sub(r"<[^>]*>", "", plan_report.render_page(plan))
    runs = (
        "".join(map(str, values.astype(int))) for _, values in by_sector["is_overloaded"].items()
    )
    run_count = sum(len(re.findall("1{5,}", run)) for run in runs)
    page = report.render_page(rating.receipt)
    assert len(re.findall(r"\[", re.search(r'"overloads":\[(.*?\])\]', page)[1])) == run_count


@pytest.mark.parametrize(
    "limits", [{"hourly_capacity": 20}, {"sustained_occupancy": 3, "sustained_minutes": 5}]
)
def test_forecast_warns_of_the_overloads_of_every_limit(limits, tmp_path):
    path = planning.write_sectors(tmp_path, reference_density=1000, **limits)
    rated = api.rate(planning.make_tracks(), path, drivers=0, select="B")
    assert set(rated["overload"]) == {"", next(iter(limits))}
    rows = api.forecast(planning.make_tracks(), path, horizons=2, select="B")
    warnings, later = (
        rows["overload_probability"][:-2].to_numpy() >= 0.5,
        rated["overload"][2:] != "",
    )
    assert np.sum(warnings != later) < 0.3 * later.sum()


def test_limits_alone_need_a_declared_limit(tmp_path):
    tracks, path = planning.make_tracks(), planning.write_sectors(tmp_path, peak_occupancy=30)
    assert api.capacity(tracks, path)["overload_minutes"].sum() > 0
    assert api.plan(tracks, path, overload="limits")["overload_minutes"].sum() == 0
    for command in (api.rate, api.forecast, api.plan):
        with pytest.raises(errors.InputError, match="--calibrate"):
            command(tracks, planning.SECTORS, overload="limits")


def write_row(directory, *items):
    """Writes a box for each `(name, west, east, properties)` of `items`, and returns the path."""
    features = [
        traffic.make_feature(west, -1, east, 1, name=name, floor_fl=245, ceiling_fl=660, **values)
        for name, west, east, values in items
    ]
    return traffic.write_geojson(directory, *features)


def test_a_combined_sector_opens_with_its_own_name_and_capacity(tmp_path):
    def plan_with_capacity(count):
        boxes = [("W", -1, 0, 20), ("E", 0, 1, 20), ("WE", -1, 1, count)]
        path = write_row(tmp_path, *((*box, {"peak_occupancy": n}) for *box, n in boxes))
        return api.plan(planning.make_tracks(), path, overload="limits")

    assert planning.get_open_sectors(plan_with_capacity(60), 50) == ["WE"]
    assert planning.get_open_sectors(plan_with_capacity(5), 50) == ["E", "W"]


def test_a_name_with_a_plus_is_not_a_merge(tmp_path):
    path = write_row(tmp_path, ("A", -1, 0, {}), ("B", 0, 1, {}), ("A+B", 1, 2, {}))
    rows = api.plan(planning.make_tracks(), path, groups="A+B+B,A+A+B+B", max_positions=1)
    assert rows["sector"].tolist() == ["(A)+(A+B)+(B)"]


def test_default_groups_stay_within_a_centre(tmp_path):
    items = [
        (name, west, west + 1, {"unit": unit})
        for west, (name, unit) in enumerate(["Ax", "Bx", "Cy"], -1)
    ]
    rows = api.plan(planning.make_tracks(), write_row(tmp_path, *items))
    assert planning.get_open_sectors(rows, 95) == ["A+B", "C"]


def test_calibration_fits_each_sector_and_keeps_declared_values(tmp_path):
    # A flight enters every 2 minutes, 15 NM behind the last, and crosses a sector in 8.
    flights = [
        traffic.make_flight(
            f"4000{n:02x}", range(120 * n, 120 * n + 1560, 30), longitude=-1.06, altitude=35_000
        )
        for n in range(40)
    ]
    tracks = traffic.concat_tracks(*flights).assign(simulated=True)
    path = write_row(
        tmp_path,
        ("A", -1, 0, {"peak_occupancy": 4}),
        ("B", 0, 1, {"reference_density": 7}),
        ("C", 1, 2, {}),
        ("D", 5, 6, {}),
    )
    plan = planning.make_plan(tracks, path)
    export.write_geojson(tmp_path / "out.geojson", capacity.calibrate_sectors(plan))
    a, b, c, d = sectors.read(DataConfig(sectors=str(tmp_path / "out.geojson")))
    assert [a.peak_occupancy, b.peak_occupancy, c.peak_occupancy] == [4, 13, 13]
    assert [a.reference_density, b.reference_density] == [round(4 / 2.25, 2), 7]
    # Aircraft in trail count 1 each, also beyond the 4 that C ever holds.
    assert c.reference_density == pytest.approx(13 / 2.25, rel=0.02)
    assert np.isnan(d.reference_density)
    assert "too little traffic to fit a reference in D" in str(plan.receipt)


def test_a_volume_beyond_one_position_is_named_in_every_receipt():
    for command in (api.rate, api.forecast, api.capacity):
        receipt = command(planning.make_tracks(), "all=box:-3,-2,4,2,0,FL660").attrs["receipt"]
        assert re.search(r"one position could work: all \(\d+\)", receipt)
    assert (
        "Oversized" not in api.capacity(planning.make_tracks(), planning.SECTORS).attrs["receipt"]
    )
