"""A trained model with its calibration and metadata, and the model file format."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from hgrl_jax import columns, density, errors, levels, minutes, models
from hgrl_jax.evaluation import calibration, decisions, familiarity
from hgrl_jax.forecasting import weights
from hgrl_jax.io import atomic, npz
from hgrl_jax.load import scenarios
from hgrl_jax.models import base, pretrained

FORMAT_VERSION = 3

# The forecaster's parameters, their path, or `weights.PRETRAINED`.
type ForecasterSource = dict[str, Any] | atomic.PathLike


@dataclasses.dataclass(frozen=True)
class Trained:
    """The contents of a model file.

    Attributes:
        name: the model's name in `models.CATALOGUE`.
        config: its settings, after `resolve_config` on the training traffic.
        state: the result of its `fit`, such as weights and scaling.
        cuts: `[C - 1]` the values that divide the levels.
        calibration: fitted to predictions on held-out minutes.
        labels: `proxy` or `ratings`.
        traffic: `real` or `simulated`.
        inputs: the result of `describe_inputs` for the training traffic.
        horizon_s: how far after a minute its proxy label lies.
        provenance: the versions, devices, command and inputs of the run that trained it.
        forecaster: the parameters whose forecasts it was fitted to; empty for the installed ones.
    """

    name: str
    config: Any
    state: base.State
    cuts: np.ndarray
    calibration: calibration.Calibration
    labels: str
    traffic: str
    inputs: dict[str, Any]
    horizon_s: int = columns.HORIZON_S
    provenance: dict[str, Any] = dataclasses.field(default_factory=dict)
    forecaster: dict[str, Any] = dataclasses.field(default_factory=dict)

    @property
    def has_common_scale(self) -> bool:
        """Whether the model predicts the proxy's value, from which a load follows."""
        return self.labels == "proxy" and models.get(self.name).predict_values is not None

    @property
    def is_forecaster(self) -> bool:
        """Whether the model gives a forecaster's own prediction, with nothing fitted."""
        return "forecaster" in self.provenance

    @property
    def source(self) -> str:
        """A description of the model, its labels and its training traffic."""
        if self.provenance.get("forecaster", weights.PRETRAINED) != weights.PRETRAINED:
            return "the two-minute forecast of your own forecaster"
        suffix = " in a quick run" if self.provenance.get("quick") else ""
        return f"{self.name} trained on {self.labels} labels of {self.traffic} traffic{suffix}"


class LoadPrediction(NamedTuple):
    """`[B]` median loads, their levels, and `[R]` aircraft shares if the model is additive."""

    load: np.ndarray
    prediction: calibration.Prediction
    shares: np.ndarray | None


def resolve_config(name: str, config: Any, table: minutes.Minutes) -> Any:
    """Returns `config` of model `name`, without the instructions or forecast that `table` lacks."""
    if models.get(name).needs_instructions(config) and not table.has_instructions:
        config = dataclasses.replace(config, instructions=False)
    if models.get(name).accepts_forecast and not table.has_forecast:
        config = dataclasses.replace(config, forecast=False)
    return config


def describe_inputs(table: minutes.Minutes) -> dict[str, Any]:
    """Returns the graph settings and the statistics of the training traffic in `table`."""
    return {"minute_means": columns.MEANS[0] in table.rows} | familiarity.describe_traffic(table)


def _encode_samples(model: Trained, table: minutes.Minutes) -> base.Samples:
    if models.get(model.name).needs_instructions(model.config) and not table.has_instructions:
        raise errors.InputError(
            f"This {model.name} model was trained with controller instructions, and "
            "the traffic has no log. Supply a log, or retrain with instructions=False."
        )
    if not model.inputs["minute_means"]:
        rows = {n: v for n, v in table.rows.items() if n not in columns.MEANS}
        table = dataclasses.replace(table, rows=rows)
    elif columns.MEANS[0] not in table.rows:
        raise errors.InputError(
            f"This {model.name} model was trained on minute means; make the snapshots "
            "with minute_means."
        )
    inputs = models.get(model.name).encode(model.config, table)
    return base.Samples(inputs, np.arange(len(table)), cuts=model.cuts)


def predict_probabilities(model: Trained, table: minutes.Minutes) -> np.ndarray:
    """Returns `[B, C]` uncalibrated probabilities of `model` for `table`."""
    samples = _encode_samples(model, table)
    return np.asarray(models.get(model.name).probabilities(model.config, model.state, samples))


def flag_predictable(model: Trained, table: minutes.Minutes) -> np.ndarray:
    """Returns `[B]`, false where `table` is unobserved or outside a log that `model` needs."""
    has_data = table.constants["has_data"]
    if not models.get(model.name).needs_instructions(model.config):
        return has_data
    return has_data & (table.sum_by_minute(np.isnan(table.rows[columns.INSTRUCTIONS[0]])) == 0)


def mask_prediction(
    model: Trained, prediction: calibration.Prediction, mask: np.ndarray
) -> calibration.Prediction:
    """Returns `prediction` of `model` with NaN and level 0 where `[B]` `mask` is false."""
    if not np.isfinite(prediction.probabilities[mask]).all():
        raise errors.InputError(
            f"This {model.name} model returns non-finite probabilities; its training "
            "diverged. Retrain it."
        )
    probabilities = np.where(mask[:, None], prediction.probabilities, np.nan)
    return calibration.Prediction(probabilities, *(level * mask for level in prediction[1:]))


def predict(model: Trained, table: minutes.Minutes) -> calibration.Prediction:
    """Returns calibrated probabilities, levels and ranges for `table`, on `model`'s own scale.

    A minute that `flag_predictable` excludes has NaN probabilities and level 0.
    """
    raw, ordinal = predict_probabilities(model, table), models.get(model.name).ordinal
    prediction = calibration.predict(model.calibration, raw, ordinal)
    return mask_prediction(model, prediction, flag_predictable(model, table))


def flag_forecast_only(model: Trained, table: minutes.Minutes) -> np.ndarray:
    """Returns `[B]` flags for the minutes of `table` in which `predict_load` gives the forecast.

    A residual on the forecast is specific to the traffic that `model` trained on, so it is
    omitted from an unfamiliar minute.
    """
    has_residual = models.get(model.name).accepts_forecast and model.config.forecast
    if not (has_residual and model.has_common_scale and table.has_forecast):
        return np.full(len(table), model.is_forecaster)
    return np.any(list(familiarity.flag_unfamiliar(model.inputs, table).values()), axis=0)


def _predict_fitted_load(model: Trained, table: minutes.Minutes) -> LoadPrediction:
    predict_values = models.get(model.name).predict_values
    assert predict_values is not None
    regression = predict_values(model.config, model.state, _encode_samples(model, table))
    if (contributions := regression.shares) is None:
        contributions = scenarios.measure_minutes(table)[1] + table.rows["inside_ahead"]
    load, prediction = decisions.convert_to_load(
        regression,
        model.cuts,
        model.calibration.temperature,
        density.compute_mean_overload_density(table, contributions),
    )
    return LoadPrediction(load, prediction, regression.shares)


def predict_load(model: Trained, table: minutes.Minutes) -> LoadPrediction:
    """Returns the prediction of `model` for `table` on the common scale, masked as in `predict`."""
    if not model.has_common_scale:
        raise errors.InputError(f"{model.source} does not predict a load. Use trained.predict.")
    if model.is_forecaster:
        pretrained.check_forecast(table)
        (load, prediction), shares = pretrained.predict_forecast_load(table), None
    else:
        load, prediction, shares = _predict_fitted_load(model, table)
        if (is_forecast := flag_forecast_only(model, table)).any():
            unfamiliar = table.take(is_forecast)
            forecast_load, forecast = pretrained.predict_forecast_load(unfamiliar)
            for values, part in zip((load, *prediction), (forecast_load, *forecast), strict=True):
                values[is_forecast] = part
            assert shares is not None
            shares[is_forecast[table.minute_of_row]] = pretrained.compute_expected_shares(
                unfamiliar
            )
    mask = flag_predictable(model, table)
    prediction = mask_prediction(model, prediction, mask)
    return LoadPrediction(np.where(mask, load, np.nan), prediction, shares)


def get_forecaster(model: Trained | None) -> ForecasterSource | None:
    """Returns the weights whose forecasts `model` reads; None if it reads none."""
    if model is None or not models.get(model.name).reads_forecast(model.config):
        return None
    return model.forecaster or model.provenance.get("forecaster", weights.PRETRAINED)


def save(model: Trained, path: atomic.PathLike) -> None:
    """Writes `model` to `path`, atomically and without pickle, with any forecaster it reads."""
    forecaster = get_forecaster(model) or {}
    if not isinstance(forecaster, dict):
        forecaster = weights.load_weights(forecaster)
    npz.save(
        path,
        {"state": model.state, "cuts": model.cuts, "forecaster": forecaster},
        format_version=FORMAT_VERSION,
        forecaster_format=weights.FORMAT_VERSION,
        name=model.name,
        config=dataclasses.asdict(model.config),
        calibration=model.calibration._asdict(),
        labels=model.labels,
        traffic=model.traffic,
        inputs=model.inputs,
        horizon_s=model.horizon_s,
        provenance=model.provenance,
    )


def _wrap_forecaster(path: atomic.PathLike) -> Trained:
    """Returns the model whose prediction is that of the forecaster at `path`, unfitted."""
    name, altitude_ft = weights.PRETRAINED, np.array(35_000.0)
    cuts = levels.LOAD_CUTS * levels.compute_overload_density(altitude_ft, np.nan)
    fields = models.default_config(name), pretrained.make_default_state(cuts), cuts
    inputs, provenance = {"minute_means": False}, {"forecaster": str(path)}
    return Trained(
        name, *fields, calibration.Calibration(), "proxy", "real", inputs, provenance=provenance
    )


def load(path: atomic.PathLike) -> Trained:
    """Reads the model or the forecaster at `path`; `pretrained` names the shipped forecaster."""
    if path == weights.PRETRAINED:
        return _wrap_forecaster(path)
    arrays, header = npz.load(path)
    if "forecaster_version" in header:
        return _wrap_forecaster(path)
    version = header.pop("format_version", None)
    if version is None:
        raise errors.InputError(f"{path} is not a model file; pass a run's model.npz.")
    if version not in range(1, FORMAT_VERSION + 1):
        raise errors.InputError(
            f"{path} has model format {version}, and this hgrl_jax reads formats 1 to "
            f"{FORMAT_VERSION}. Upgrade hgrl_jax."
        )
    if version == 1:
        header["inputs"] = familiarity.migrate_description(header["inputs"])
    defaults = models.default_config(header["name"])
    if version < 3 and models.get(header["name"]).accepts_forecast:
        header["config"]["forecast"] = False
    forecaster_format = header.pop("forecaster_format", None)
    if "forecaster" in arrays:
        arrays["forecaster"] = weights.migrate_params(arrays["forecaster"], forecaster_format)
    header["config"] = dataclasses.replace(defaults, **header["config"])
    header["calibration"] = calibration.Calibration(**header["calibration"])
    return Trained(**arrays, **header)
