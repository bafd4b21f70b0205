"""The run directory: cached intermediate results and output files."""

import contextlib
import dataclasses
import hashlib
import itertools
import json
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Self

from data_tools.config import DataConfig
from experiments.runner import provenance
from hgrl_jax import errors, models
from hgrl_jax.io import atomic, npz

Tree = dict[str, Any]

_OUTPUT_NAMES = (
    "cells",
    "metrics.json",
    "predictions.csv",
    "model.npz",
    "report.html",
    "trials.csv",
)


def compute_digest(*parts: object) -> str:
    """Returns a short hash of `parts`, whose `repr` must be stable."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


def _compute_software_digest() -> str:
    return compute_digest(provenance.describe_software())


def _get_cache_path(name: str) -> str:
    return f"cells/{name}-{_compute_software_digest()}.npz"


def _is_extension(value: Any, stored: Any) -> bool:
    """Returns whether `value` equals `stored`, except for keys that a later release added."""
    if isinstance(value, dict) and isinstance(stored, dict):
        return all(key in value and _is_extension(value[key], stored[key]) for key in stored)
    return value == stored


def _is_resumable(config: Tree, stored_config: Any) -> bool:
    """Returns whether `config` equals `stored_config`, except for appended models."""
    if not isinstance(stored_config, dict) or "models" not in stored_config:
        return False
    if isinstance(stored_config.get("data"), dict):
        # An input option that a later release added had its default in the stored run.
        defaults = dataclasses.asdict(DataConfig())
        defaults = {key: defaults[key] for key in config.get("data", ()) if key in defaults}
        stored_config = stored_config | {"data": defaults | stored_config["data"]}
    exact_keys = "grid", *filter(models.is_user_defined, stored_config)
    return (
        _is_extension(config, stored_config | {"models": config["models"]})
        and all(config.get(key) == stored_config.get(key) for key in exact_keys)
        and f"{config['models']},".startswith(f"{stored_config['models']},")
    )


class RunDirectory:
    """The output directory of one config. Every write is atomic.

    Nothing is written before the first result, so a run with invalid input creates no file.
    """

    def __init__(self, path: atomic.PathLike, config: Tree):
        """Opens `path`; raises `FileExistsError` if it holds a run of another `config`."""
        self.path = Path(path)
        self._config = json.loads(json.dumps(config))
        self._is_initialized = False
        self._inputs: dict[str, str] = {}
        if self.path.is_file():
            raise NotADirectoryError(f"--workdir={path} is a file. Pass a directory.")
        if self._has_other_run():
            raise FileExistsError(
                f"{path} holds a different run, which was not modified. Choose "
                "another --workdir, or repeat the settings of its config.json."
            )

    @classmethod
    def open_first_available(cls, path: Path, config: Tree) -> Self:
        """Opens the first of `path`, `path-2`... that is unused or holds a run of `config`."""
        for suffix in itertools.count(1):
            try:
                return cls(f"{path}-{suffix}" if suffix > 1 else path, config)
            except FileExistsError:
                continue
        raise AssertionError

    @property
    def is_quick(self) -> bool:
        """Whether this is a smoke run, whose scores do not represent the models."""
        return self._config.get("quick", False)

    def _has_other_run(self) -> bool:
        try:
            stored_config = json.loads((self.path / "config.json").read_bytes())
        except FileNotFoundError:
            return any((self.path / name).exists() for name in _OUTPUT_NAMES)
        except ValueError:
            return True
        return not _is_resumable(self._config, stored_config)

    def get_output_path(self, name: str) -> Path:
        """Returns the path of output `name`. The first call writes `config.json`."""
        if not self._is_initialized:
            type(self)(self.path, self._config)  # Another process may have used it meanwhile.
            self.path.mkdir(parents=True, exist_ok=True)
            self._is_initialized = True
            self.write_json("config.json", self._config)
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def write_text(self, name: str, text: str) -> None:
        """Writes `text` to the file `name` as UTF-8."""
        with atomic.write_atomically(self.get_output_path(name)) as temporary_path:
            temporary_path.write_text(text, encoding="utf-8")

    def write_json(self, name: str, value: Any) -> None:
        """Writes `value` to the file `name` as JSON."""
        self.write_text(name, json.dumps(value, indent=1) + "\n")

    def get_provenance(self) -> Tree:
        """Returns the provenance of the results, with the inputs that were checked so far."""
        names = filter(models.is_user_defined, self._config["models"].split(","))
        return provenance.build_record(self._inputs) | {
            "model_sources": {name: models.get_source_digest(name) for name in names},
            "quick": self.is_quick,
        }

    def check_fingerprint(
        self, name: str, fingerprint: str, inputs: Mapping[str, str] | None = None
    ) -> None:
        """Records dataset `name`, and writes `provenance.json`.

        Args:
            name: identifies the dataset's settings.
            fingerprint: a hash of its content.
            inputs: the SHA-256 of each file that it was read from.

        Raises:
            FileExistsError: `fingerprint` changed, and a change of software is not the cause.
        """
        inputs, path = dict(inputs or {}), f"cells/{name}.json"
        record = {"data": fingerprint, "inputs": inputs, "software": _compute_software_digest()}
        stored = record
        with contextlib.suppress(FileNotFoundError, ValueError):
            stored = json.loads((self.path / path).read_bytes())
        if stored["data"] != fingerprint and (
            stored["inputs"] != inputs or stored["software"] == record["software"]
        ):
            raise FileExistsError(
                f"{self.path} holds a run on other data: the input files have changed "
                "or were simulated on another processor type. Choose another --workdir."
            )
        self._back_up_unverified_outputs()
        self._inputs |= inputs
        self.write_json(path, record)
        self.write_json("provenance.json", self.get_provenance())

    def _back_up_unverified_outputs(self) -> None:
        """Copies the outputs of version 0.1, which recorded no input digests, to `previous/`."""
        if fingerprint_paths := list(self.path.glob("cells/*.txt")):
            for name in _OUTPUT_NAMES:
                if (self.path / name).is_file():
                    shutil.copy2(self.path / name, self.get_output_path(f"previous/{name}"))
            for path in fingerprint_paths:
                path.unlink(missing_ok=True)

    def load_result(self, name: str) -> Tree | None:
        """Returns the arrays cached under `name`; None if they are absent or corrupt."""
        try:
            return npz.load(self.path / _get_cache_path(name))[0]
        except FileNotFoundError, errors.InputError:
            return None

    def save_result(self, name: str, arrays: Tree) -> None:
        """Caches `arrays`, nested dicts of arrays, under `name`."""
        npz.save(self.get_output_path(_get_cache_path(name)), arrays)

    def load_or_compute(self, name: str, compute: Callable[[], Tree]) -> Tree:
        """Returns the arrays cached under `name`, calling `compute` on a cache miss."""
        if (arrays := self.load_result(name)) is not None:
            return arrays
        self.save_result(name, compute())
        return npz.load(self.path / _get_cache_path(name))[0]
