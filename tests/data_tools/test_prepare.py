"""The `prepare` command and table output."""

import io
import re
import subprocess
import sys

import pandas as pd
import pytest

from data_tools import files, stored
from data_tools.annotations import ratings
from data_tools.config import DataConfig
from hgrl_jax import errors
from tests.support import traffic

SECTOR = traffic.make_feature(-1, -1, 1, 1, name="=1+1", floor_fl=0, ceiling_fl=660)
TRACKS = traffic.make_flight("039440", [0, 60, 420], callsign="@SUM(A1)")


def run_prepare(*flags):
    command = [sys.executable, "-m", "data_tools.prepare", *flags]
    return subprocess.run(command, capture_output=True, text=True)


def test_prepare_writes_the_table_and_prints_the_receipt(tmp_path):
    traffic.make_flight().to_csv(tmp_path / "in.csv")
    output_path = tmp_path / "new" / "out.csv"
    process = run_prepare(
        f"--tracks={tmp_path}/in.csv", f"--sectors={traffic.BOX}", f"--out={output_path}"
    )
    assert re.search(r"Reports +19\nFlights +1\n", process.stdout)
    written = pd.read_csv(output_path)
    assert written["time"][1] == "2024-03-14T10:01:00Z"
    assert written["x_nm"].tolist() == pytest.approx([0, 7.5, 15, 22.5], abs=1e-3)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--trakcs=a"], "trakcs"),
        (["stray"], "stray"),
        (["--tracks=in.csv", "--out=in.csv"], "is an input"),
        (["--tracks=swis", "--out=a.csv"], "swis does not exist"),
        (["--tracks=swiss", "--out=a.parqet"], "a.parqet; use a .csv"),
    ],
)
def test_invalid_flags_print_one_line_and_fail(flags, message, tmp_path):
    (tmp_path / "in.csv").touch()
    flags = [flag.replace("in.csv", f"{tmp_path}/in.csv") for flag in flags]
    process = run_prepare(*flags)
    assert process.returncode
    assert message in process.stderr
    assert process.stderr.count("\n") == 1


@pytest.mark.parametrize(
    ("error_type", "has_traceback"),
    [("errors.InputError", False), ("OSError", False), ("ValueError", True)],
)
def test_only_unexpected_exceptions_keep_their_traceback(error_type, has_traceback):
    code = (
        "from data_tools import cli\nfrom hgrl_jax import errors\n"
        f"def main(): raise {error_type}('message')\ncli.run(main)"
    )
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert process.returncode == 1
    assert ("Traceback" in process.stderr) == has_traceback
    assert (process.stderr == "Error: message\n") != has_traceback


def test_sigterm_leaves_no_temporary_file(tmp_path):
    code = (
        "import signal\nfrom data_tools import cli\nfrom hgrl_jax.io import atomic\n"
        "def main():\n"
        f"    with atomic.write_atomically({str(tmp_path / 'a.csv')!r}) as path:\n"
        "        path.touch()\n"
        "        signal.raise_signal(signal.SIGTERM)\n"
        "cli.run(main)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 143
    assert not list(tmp_path.iterdir())


def test_an_output_cannot_overwrite_a_cached_sample(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with pytest.raises(errors.InputError, match="cache of samples"):
        files.check_outputs(["swiss"], str(tmp_path / "hgrl_jax" / "swiss.parquet"))


def test_help_exits_with_status_0():
    process = run_prepare("--help")
    assert (process.returncode, "--units" in process.stdout) == (0, True)


@pytest.mark.parametrize("pattern", ["days", "**/*.csv", "~/days/a.csv"])
def test_an_output_cannot_overwrite_an_input(pattern, tmp_path, monkeypatch):
    (tmp_path / "days").mkdir()
    (tmp_path / "days" / "a.csv").touch()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    files.check_outputs(["", pattern], "a.csv")
    with pytest.raises(errors.InputError, match="input"):
        files.check_outputs(["", pattern], "days/a.csv")


def test_prepare_and_samples_import_no_pandas_pyarrow_or_jax():
    code = "import sys, data_tools.prepare, data_tools.samples; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"pandas", "pyarrow", "jax"} & set(loaded)


@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz", "a.parquet"])
def test_a_written_table_is_accepted_as_tracks(name, tmp_path):
    table = traffic.build_table(TRACKS, traffic.write_geojson(tmp_path, SECTOR), minute_means=True)
    stored.write([table[:3], table[3:]], str(tmp_path / name))
    pd.testing.assert_frame_equal(traffic.build_table(tmp_path / name, ""), table)


def test_formulas_are_escaped_and_round_trip(tmp_path):
    table = traffic.build_table(TRACKS, traffic.write_geojson(tmp_path, SECTOR))
    table = table.assign(has_data=True)
    rated = table[["time", "sector"]][:1].assign(level=3, **{"=x": -1.5})
    stream = io.StringIO()
    files.write_csv(rated, stream)
    assert stream.getvalue().split() == [
        "time,sector,level,'=x",
        "2024-03-14T10:00:00Z,'=1+1,3,-1.5",
    ]
    files.write_csv(rated, tmp_path / "ratings.csv")
    reloaded = ratings.read(DataConfig(ratings=str(tmp_path / "ratings.csv")), table)
    assert reloaded.table["sector"].tolist() == ["=1+1"]


def test_a_failed_write_keeps_the_old_file_and_no_temporary_file(tmp_path):
    (tmp_path / "a").write_text("old")

    def iter_chunks():
        yield traffic.build_table(TRACKS)
        raise OSError("full")

    with pytest.raises(OSError, match="full"):
        stored.write(iter_chunks(), str(tmp_path / "a"))
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
