import dataclasses
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

from experiments.runner import cross_validation, data_loading, provenance, run_directory
from hgrl_jax import configs
from tests.support import runs

pytestmark = pytest.mark.usefixtures("cache_datasets")
CONFIG = {"models": "count", "data": {"tracks": "a.csv"}}


def change_software(monkeypatch):
    software = provenance.describe_software() | {"source_sha256": "edited"}
    monkeypatch.setattr(provenance, "describe_software", lambda: software)


def test_an_edit_to_any_package_invalidates_the_cache(tmp_path):
    packages = "hgrl_jax", "data_tools", "experiments"
    for package in packages:
        shutil.copytree(runs.ROOT / package, tmp_path / package)
    code = """
from experiments.runner import run_directory
directory = run_directory.RunDirectory("run", {"models": "count"})
print(directory.load_result("fold") is not None)
directory.save_result("fold", {"value": 1})
"""

    def is_cached():
        return b"True" in subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path)

    assert [is_cached(), is_cached()] == [False, True]
    for package in packages:
        with open(tmp_path / package / "__init__.py", "a") as source:
            source.write("EDITED = True\n")
        assert not is_cached()


def test_fingerprint_depends_on_every_column_except_entries_and_limits():
    data = data_loading.load_dataset(runs.make_config())
    fingerprints = {data.fingerprint, dataclasses.replace(data).fingerprint}
    assert len(fingerprints) == 1
    for field in ("rows", "constants"):
        for name, values in getattr(data.minutes, field).items():
            changed = values.copy()
            changed[0] = not values[0] if values.dtype == bool else 12345
            columns = getattr(data.minutes, field) | {name: changed}
            table = dataclasses.replace(data.minutes, **{field: columns})
            fingerprints.add(dataclasses.replace(data, minutes=table).fingerprint)
    # A change of `entries` or of one of the four limits keeps the fingerprint.
    assert len(fingerprints) == 1 + len(data.minutes.rows) + len(data.minutes.constants) - 5


def test_truncated_cell_is_retrained(tmp_path, capsys):
    data = data_loading.load_dataset(runs.make_config())
    arguments = (
        cross_validation.ModelSpec("count", configs.EmptyConfig(), 0),
        data,
        cross_validation.make_folds(data, "blocked", 0),
        run_directory.RunDirectory(tmp_path, CONFIG),
    )
    expected = cross_validation.evaluate_trial(*arguments)
    for path, size in zip(tmp_path.glob("cells/*.npz"), (0, 200), strict=False):
        path.write_bytes(path.read_bytes()[:size])
    np.testing.assert_array_equal(cross_validation.evaluate_trial(*arguments).raw, expected.raw)


@pytest.mark.parametrize(
    ("fingerprint", "digest", "is_upgraded", "is_accepted"),
    [
        ("same", "other", False, True),
        ("other", "same", True, True),
        ("other", "same", False, False),
        ("other", "other", True, False),
    ],
    ids=["rewritten file", "upgrade", "changed pipe", "changed file and upgrade"],
)
def test_changed_data_is_accepted_only_if_software_is_the_cause(
    fingerprint, digest, is_upgraded, is_accepted, tmp_path, monkeypatch
):
    directory = run_directory.RunDirectory(tmp_path, CONFIG)
    directory.check_fingerprint("data", "same", {"a.csv": "same"})
    if is_upgraded:
        change_software(monkeypatch)
    if is_accepted:
        directory.check_fingerprint("data", fingerprint, {"a.csv": digest})
    else:
        with pytest.raises(FileExistsError, match="input files have changed"):
            directory.check_fingerprint("data", fingerprint, {"a.csv": digest})
    inputs = json.loads((tmp_path / "provenance.json").read_text())["inputs"]
    assert inputs == {"a.csv": digest if is_accepted else "same"}


def test_directory_of_version_0_1_resumes_and_keeps_its_outputs(tmp_path):
    (tmp_path / "cells").mkdir()
    (tmp_path / "cells/data.txt").write_text("a fingerprint of fewer columns")
    (tmp_path / "config.json").write_text(json.dumps(CONFIG))
    (tmp_path / "model.npz").write_text("old")
    extended = CONFIG | {"quick": False, "data": {"tracks": "a.csv", "new_key": 0}}
    for _ in range(2):
        directory = run_directory.RunDirectory(tmp_path, extended)
        directory.check_fingerprint("data", "new")
        directory.write_text("model.npz", "new")
    assert (tmp_path / "previous/model.npz").read_text() == "old"


def test_a_directory_from_before_an_input_option_resumes_only_at_its_default(tmp_path):
    run_directory.RunDirectory(tmp_path, CONFIG).write_text("report.html", "")
    run_directory.RunDirectory(
        tmp_path, CONFIG | {"data": CONFIG["data"] | {"exclude_squawks": ""}}
    )
    with pytest.raises(FileExistsError):
        run_directory.RunDirectory(
            tmp_path, CONFIG | {"data": CONFIG["data"] | {"exclude_squawks": "7000"}}
        )
