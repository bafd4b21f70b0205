import pandas as pd
import pytest

from data_tools.streaming import output
from hgrl_jax import errors
from tests.support import traffic

MINUTES = [
    pd.DataFrame({"time": time, "sector": ["a", "b", "c"], "why": ["", 'x\n"y"', "z"]})
    for time in pd.date_range(traffic.T0, periods=3, freq="min")
]
EXPECTED = "time,sector,why\n" + "".join(
    f"2024-03-14T10:0{minute}:00Z,{cells}\n"
    for minute in range(3)
    for cells in ("a,", 'b,"x\n""y"""', "c,z")
)


def test_a_restart_completes_a_file_that_ends_at_any_byte(tmp_path):
    path = tmp_path / "levels.csv"
    for size in range(len(EXPECTED) // 2):
        path.write_text(EXPECTED[:size])
        output.append_tables([pd.concat(MINUTES, ignore_index=True)], str(path))
        assert path.read_text() == EXPECTED


def test_a_minute_of_other_sectors_is_not_added_to_the_stored_one(tmp_path):
    path = tmp_path / "plan.csv"
    output.append_tables([MINUTES[0][:1].assign(sector="a+b+c")], str(path))
    output.append_tables(MINUTES[:2], str(path))
    assert pd.read_csv(path)["sector"].tolist() == ["a+b+c", "a", "b", "c"]


def test_a_second_writer_is_refused_while_the_first_is_running(tmp_path):
    path = tmp_path / "levels.csv"

    def iter_minutes():
        yield MINUTES[0]
        with pytest.raises(errors.InputError, match="Another process is writing"):
            output.append_tables(MINUTES, str(path))
        yield MINUTES[1]

    output.append_tables(iter_minutes(), str(path))
    output.append_tables(MINUTES, str(path))
    assert path.read_text() == EXPECTED
