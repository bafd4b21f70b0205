"""Imports a user-defined network or `Model`, with its settings and a digest of its source."""

import ast
import dataclasses
import hashlib
import importlib
import importlib.util
import inspect
import site
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from hgrl_jax import configs, errors
from hgrl_jax.models import base, graph_classifier
from hgrl_jax.networks import classifier

_SETTING_TYPES = (bool, int, float, str, tuple)
# Half-precision rounding moves the sum of a row of probabilities by less than this.
_SUM_TOLERANCE = 0.02


class Entry(NamedTuple):
    """A user-defined model, its default config and the SHA-256 of its source."""

    model: base.Model
    config: Any
    source_digest: str


def _convert_lists(config: Any) -> None:
    """Converts list fields of `config` to tuples, which JSON stores as lists, and validates it."""
    for name, value in vars(config).items():
        if isinstance(value, list):
            object.__setattr__(config, name, tuple(value))
    configs.GraphConfig.__post_init__(config)


def _build_config(network: type[classifier.GraphClassifier]) -> Any:
    """Returns a `GraphConfig` extended by the fields that `network` adds or overrides."""
    inherited = {f.name: f.default for f in dataclasses.fields(classifier.GraphClassifier)}
    fields = []
    for field in dataclasses.fields(network):
        if field.name in inherited and field.default == inherited[field.name]:
            continue
        if field.default is field.default_factory is dataclasses.MISSING:
            raise errors.InputError(f"{network.__name__}.{field.name} needs a default value.")
        if isinstance(field.default, _SETTING_TYPES):
            fields.append((field.name, type(field.default), field.default))
    return dataclasses.make_dataclass(
        f"{network.__name__}Config",
        fields,
        bases=(configs.GraphConfig,),
        namespace={"__post_init__": _convert_lists},
        frozen=True,
    )()


def _iter_imported_names(module: ModuleType, source: bytes) -> Iterator[str]:
    """Yields every name that an `import` statement in `source` of `module` may load."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            relative_name = "." * node.level + (node.module or "")
            parent = importlib.util.resolve_name(relative_name, module.__spec__.parent)  # type: ignore[union-attr]
            yield from (parent, *(f"{parent}.{alias.name}" for alias in node.names))


def _compute_source_digest(module_name: str) -> str:
    """Returns the SHA-256 of a loaded module and of the user's modules that it imports.

    Imports are followed within its package, and to any module that is not installed.
    """
    library_paths = sysconfig.get_path("stdlib"), site.getusersitepackages()
    library_paths += (*site.getsitepackages(), str(Path(configs.__file__).parent))  # type: ignore[assignment]
    sources: dict[str, bytes] = {}
    pending = [module_name]
    while pending:
        name = pending.pop()
        path = Path(getattr(sys.modules.get(name), "__file__", None) or "")
        is_same_package = name.partition(".")[0] == module_name.partition(".")[0]
        is_library = not is_same_package and any(map(path.is_relative_to, library_paths))
        if name not in sources and path.suffix == ".py" and not is_library:
            sources[name] = path.read_bytes()
            pending += _iter_imported_names(sys.modules[name], sources[name])
    return hashlib.sha256(repr(sorted(sources.items())).encode()).hexdigest()


def _check_probabilities(output: Any, samples: base.Samples, path: str) -> None:
    """Raises `InputError` unless `output` is a distribution over the levels for each sample."""
    probabilities = np.asarray(output, float)
    expected_shape = len(samples.index), samples.num_levels
    if probabilities.shape != expected_shape:
        raise errors.InputError(
            f"{path} returned probabilities of shape {probabilities.shape}; it must be "
            f"{expected_shape}, a row for each sample and a column for each level."
        )
    sum_error = np.abs(probabilities.sum(axis=1) - 1)
    is_valid = (probabilities >= 0).all(axis=1) & (sum_error <= _SUM_TOLERANCE)
    if not is_valid.all():
        row = probabilities[~is_valid][0]
        raise errors.InputError(
            f"{path} returned the probabilities {row.round(3).tolist()}; each row must be "
            "non-negative and sum to 1. Apply jax.nn.softmax to logits or log-probabilities."
        )


def _add_output_checks(model: base.Model, path: str) -> base.Model:
    """Returns `model`, imported from `path`, with a check of every probability that it returns."""

    def predict_probabilities(config: Any, state: base.State, samples: base.Samples) -> np.ndarray:
        probabilities = model.probabilities(config, state, samples)
        _check_probabilities(probabilities, samples, path)
        return probabilities

    def predict_values(config: Any, state: base.State, samples: base.Samples) -> Any:
        regression = model.predict_values(config, state, samples)  # type: ignore[misc]
        _check_probabilities(regression.probabilities, samples, path)
        return regression

    return model._replace(
        probabilities=predict_probabilities,
        predict_values=predict_values if model.predict_values else None,
    )


def import_entry(path: str) -> Entry:
    """Imports `path`, which names a `GraphClassifier` subclass or a `base.Model`."""
    module_name, _, attribute = path.rpartition(".")
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        if not f"{module_name}.".startswith(f"{error.name}."):
            raise
        raise errors.InputError(
            f"No module {module_name!r} for the model {path}. Run from the module's directory, "
            "add that to PYTHONPATH, or install the module."
        ) from None
    definition = getattr(module, attribute, None)
    digest = _compute_source_digest(module_name)
    if isinstance(definition, base.Model):
        return Entry(_add_output_checks(definition, path), definition.default_config, digest)
    if inspect.isclass(definition) and issubclass(definition, classifier.GraphClassifier):
        return Entry(graph_classifier.build_model(definition), _build_config(definition), digest)
    raise errors.InputError(
        f"{module_name} defines no {attribute} that is a subclass of "
        "hgrl_jax.networks.classifier.GraphClassifier or a hgrl_jax.models.base.Model."
    )
