"""The model registry. JAX is imported only by `get` and `register`."""

import importlib
from typing import TYPE_CHECKING, Any

from hgrl_jax import configs, errors
from hgrl_jax.ensembles import settings
lazy from hgrl_jax.models import user_defined

if TYPE_CHECKING:
    from hgrl_jax.models import base

# Maps each name to an import path and a default config. The path is that of a `Model` in
# this package, or of a network that reads the paper's conflict graphs.
CATALOGUE: dict[str, tuple[str, Any]] = {
    "hgrl": ("additive.additive_model.MODEL", configs.AdditiveConfig()),
    "hgrl_paper": ("networks.hgrl.HGRL", configs.GraphConfig()),
    "hgrl_nci": ("networks.hgrl.HGRL", configs.GraphConfig(instructions=False)),
    "gcn": ("networks.gcn.GCN", configs.GraphConfig()),
    "gat": ("networks.gat.GAT", configs.GraphConfig()),
    "graphsage": ("networks.graphsage.GraphSAGE", configs.GraphConfig()),
    "gin": ("networks.gin.GIN", configs.GraphConfig()),
    "diffpool": ("networks.diffpool.DiffPool", configs.GraphConfig()),
    "asap": ("networks.asap.ASAP", configs.GraphConfig()),
    "mincut": ("networks.mincut.MinCutPool", configs.GraphConfig()),
    "bpnn": ("factor_ensemble.MODEL", settings.ValidatedNetwork()),
    "svm": ("factor_ensemble.MODEL", settings.Svm()),
    "gfss_svm": ("factor_ensemble.MODEL", settings.GuidedSvm()),
    "gfss_nn": ("factor_ensemble.MODEL", settings.GuidedNetwork()),
    "rs_svm": ("factor_ensemble.MODEL", settings.RandomSvm()),
    "rs_nn": ("factor_ensemble.MODEL", settings.RandomNetwork()),
    "bpnn_pca": ("factor_ensemble.MODEL", settings.PrincipalNetwork()),
    "atcem": ("factor_ensemble.MODEL", settings.Atcem()),
    "pretrained": ("pretrained.MODEL", configs.EmptyConfig()),
    "count": ("ridge.COUNT", configs.EmptyConfig()),
    "dead_reckoning": ("ridge.DEAD_RECKONING", configs.EmptyConfig()),
}

# Subsets of the names, for flags and configs, which must not import JAX.
FACTOR_MODELS = [n for n, (path, _) in CATALOGUE.items() if path.startswith("factor_")]
GRAPH_MODELS = [n for n, (path, _) in CATALOGUE.items() if path.startswith("networks.")]


# The user-defined models of this process, by import path.
_REGISTERED: dict[str, user_defined.Entry] = {}


def is_user_defined(name: str) -> bool:
    """Returns whether `name` has the form of an import path, such as `my_module.MyNetwork`."""
    return "." in name and all(part.isidentifier() for part in name.split("."))


def register(path: str) -> None:
    """Imports the network class or `base.Model` at `path`, and makes `path` a model name.

    No other function imports a user's code, so a name read from a model file never does.
    """
    if not is_user_defined(path):
        raise errors.InputError(f"{path!r} is not an import path; write my_module.MyNetwork.")
    if path not in _REGISTERED:
        _REGISTERED[path] = user_defined.import_entry(path)


def default_config(name: str) -> Any:
    """Returns the default config of model `name`, a frozen dataclass."""
    if name in _REGISTERED:
        return _REGISTERED[name].config
    if is_user_defined(name):
        raise errors.InputError(
            f"The model {name} is user-defined, and a model file cannot import code. If you trust "
            f"that module, pass --own_model={name}, or call hgrl_jax.models.register({name!r})."
        )
    if name not in CATALOGUE:
        raise errors.InputError(
            f"Unknown model {name!r}; use {', '.join(CATALOGUE)} or an import path."
        )
    return CATALOGUE[name][1]


def get_source_digest(name: str) -> str:
    """Returns the SHA-256 of the source of user-defined model `name`; "" for a built-in one."""
    return _REGISTERED[name].source_digest if name in _REGISTERED else ""


def get(name: str) -> base.Model:
    """Returns the model registered as `name`."""
    default_config(name)
    if name in _REGISTERED:
        return _REGISTERED[name].model
    path = CATALOGUE[name][0]
    if path.startswith("networks."):
        return _import_attribute("models.graph_classifier.build_model")(_import_attribute(path))
    return _import_attribute(f"models.{path}")


def _import_attribute(path: str) -> Any:
    module, _, name = path.rpartition(".")
    return getattr(importlib.import_module(f"hgrl_jax.{module}"), name)
