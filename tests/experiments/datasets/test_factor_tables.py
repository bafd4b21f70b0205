import dataclasses

import numpy as np
import pandas as pd
import pytest
from absl import flags

from data_tools import cli, config, files
from experiments import classify
from experiments.cli import runtime
from experiments.datasets import factor_tables
from hgrl_jax import errors
from tests.support import factor_samples


def read_table(tmp_path, text, *names, **settings):
    (tmp_path / "own.csv").write_text(text, encoding="utf-8")
    data = config.DataConfig(**settings)
    return factor_tables.read(str(tmp_path / "own.csv"), data, names)


@pytest.mark.parametrize(
    "text",
    [
        "id,a,b,level\n7,1.5,2,1\n8,2.5,4,3\n9,0.5,6,\n",
        "\ufeffMine\n\nID;a;b;Rating\r\n7;1,5;2;Low\r\n8;2,5;4; HIGH\r\n9;0,5;6;-\r\n",
        ",time,a,note,b,value,level\n0,1,1.5,x,2,9,1.0\n1,2,2.5,y,4,8,3.0\n2,3,.5,,6,,\n",
    ],
)
def test_a_table_parses_identically_in_each_dialect(tmp_path, text):
    table = read_table(tmp_path, text)
    assert table.names == ("a", "b")
    assert table.factors.tolist() == [[1.5, 2], [2.5, 4], [0.5, 6]]
    assert (table.level.tolist(), table.num_levels) == ([1, 3, 0], 3)


def test_named_columns_keep_the_requested_order(tmp_path):
    text = "A b,c,d,Stufe\n1,2,3,1\n4,5,6,2\n"
    table = read_table(tmp_path, text, "d", "a_b", columns="level=Stufe")
    assert table.factors.tolist() == [[3, 1], [6, 4]]
    with pytest.raises(errors.InputError, match="lacks the factors e"):
        read_table(tmp_path, text, "e", columns="level=Stufe")


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("1,2,1\n3,oops,2\n5,6,2", r"'oops' \(b, data row 2\) is not a number"),
        ("1,2,1\n3,,2", r"\(b, data row 2\) is blank"),
        ("1,2,0\n3,4,1", r"'0' \(level, data row 1\) is not a level"),
        ("1,2,1\n3,4,2.5", "is not a level"),
        ("1,2,medium\n3,4,very high", "'very high' .* is not a level"),
        ("1,2,2\n3,4,2", "two different levels"),
    ],
)
def test_the_error_identifies_the_invalid_cell(tmp_path, rows, message):
    with pytest.raises(errors.InputError, match=message):
        read_table(tmp_path, f"a,b,level\n{rows}\n")


def test_an_exported_table_round_trips_with_its_metadata(tmp_path):
    table = read_table(tmp_path, "sector,a,b,level\n=west,1.5,2,1\neast,2.5,4,2\neast,0,6,\n")
    table = dataclasses.replace(table, labels="proxy", traffic="simulated")
    files.write_csv(table.to_frame(), tmp_path / "out.csv")
    reloaded = factor_tables.read(str(tmp_path / "out.csv"), config.DataConfig())
    assert "'=west" in (tmp_path / "out.csv").read_text()
    pd.testing.assert_frame_equal(reloaded.to_frame(), table.to_frame())


def test_metadata_is_case_insensitive_and_a_numeric_traffic_column_is_a_factor(tmp_path):
    table = read_table(tmp_path, "traffic,Level,Labels\n12,1,Proxy\n30,2,Proxy\n")
    assert (table.names, table.labels) == (("traffic",), "proxy")
    assert table.traffic == "unspecified"


@pytest.fixture
def run_classify(tmp_path, monkeypatch):
    """Runs `experiments.classify` in this process, on two tables in `tmp_path`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(runtime, "configure_jax", lambda: None)
    monkeypatch.setattr(cli, "get_data_config", config.DataConfig)
    factors, level = factor_samples.make_related_factors(96)
    frame = pd.DataFrame(factors).add_prefix("f").assign(level=level)
    frame[:60].to_csv("rated.csv", index=False)
    frame.iloc[60:, -2::-1].to_csv("new.csv", index=False)

    def run_main(*arguments):
        flag_values = flags.FlagValues()
        classify.define_flags(flag_values)
        flag_values(["classify", *arguments])
        classify.main(flag_values)

    return run_main


def test_a_saved_model_rates_a_table_whose_columns_are_in_another_order(run_classify):
    run_classify("--train=rated.csv", "--save=model.npz")
    run_classify("--load=model.npz", "--table=new.csv", "--out=levels.csv")
    predictions = pd.read_csv("levels.csv")
    assert np.mean(predictions["level"] == factor_samples.make_related_factors(96)[1][60:]) > 0.9
    assert predictions["source"][0].startswith("gfss_svm trained on ratings")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--table=new.csv", "either --train"),
        ("--train=rat*.csv --table=new.csv --out=./rated.csv", "is an input"),
        ("--train=rated.csv --table=new.csv --save=m --out=./m", "used for two outputs"),
        ("--load=m.npz --table=new.csv --model=atcem", "--model applies only to --train"),
        ("--train=rated.csv --save=m.npz --model=atcem --tune", "no tunable hyperparameters"),
        ("--load=rated.csv --table=new.csv", "not an hgrl_jax file"),
    ],
)
def test_invalid_flags_are_rejected(run_classify, arguments, message):
    with pytest.raises(errors.InputError, match=message):
        run_classify(*arguments.split())
