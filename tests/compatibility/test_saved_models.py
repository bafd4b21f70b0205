"""Model files of released versions must keep producing the same output."""

import pathlib
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from experiments import api
from hgrl_jax import minutes, trained

FIXTURES = pathlib.Path(__file__).parents[1] / "fixtures"
# For each model fixture, the file with the output of version 0.1.
EXPECTED_FILES = dict.fromkeys(
    ["hgrl", "hgrl_paper", "gfss_svm", "dead_reckoning"], "levels-0.1.csv"
) | dict.fromkeys(["gfss_nn", "atcem", "gcn", "hgrl_ratings"], "levels-other-families-0.1.csv")


@pytest.mark.parametrize("name", EXPECTED_FILES)
def test_a_model_file_of_version_0_1_gives_the_same_ratings(name):
    model = FIXTURES / f"{name}-0.1.npz"
    expected = pd.read_csv(FIXTURES / EXPECTED_FILES[name]).query("model == @name")
    numeric_columns = ["level", "level_low", "level_high", "p1", "p2", "p3", "p4"]
    traffic = FIXTURES / "traffic-0.1.parquet"
    table = minutes.Minutes.from_table(pd.read_parquet(traffic))
    probabilities, *levels = trained.predict(trained.load(model), table)
    actual = np.column_stack([*levels, probabilities])
    np.testing.assert_allclose(actual, expected[numeric_columns], atol=2e-3)

    rows, source = api.rate(traffic, None, model, drivers=0), expected["source"].iloc[0]
    if name in ("hgrl", "dead_reckoning"):
        assert set(rows["source"]) == {source}
        # The common scale changes the levels, but not their order.
        assert rows.groupby(expected["level"].to_numpy())["load"].mean().is_monotonic_increasing
    else:
        assert set(rows["source"]) == {f"{source}, on its own scale of 4 levels"}
        np.testing.assert_allclose(rows[numeric_columns].astype(float), actual, atol=2e-3)
    # The other families were trained on approach traffic, in another airspace.
    is_familiar = EXPECTED_FILES[name] == "levels-0.1.csv"
    assert set(rows["unfamiliar"]) == {"" if is_familiar else "altitude; speed; place; separation"}


def test_a_classify_model_file_of_version_0_1_gives_the_same_output(tmp_path):
    output_path = tmp_path / "levels.csv"
    arguments = [
        f"--load={FIXTURES / 'classify-0.1.npz'}",
        f"--table={FIXTURES / 'factors-0.1.csv'}",
        f"--out={output_path}",
    ]
    command = [sys.executable, "-m", "experiments.classify", *arguments]
    subprocess.run(command, check=True)
    expected = pd.read_csv(FIXTURES / "classify-levels-0.1.csv")
    pd.testing.assert_frame_equal(pd.read_csv(output_path), expected, rtol=0, atol=2e-3)
