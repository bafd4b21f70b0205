"""The paper's Appendix A: the noisy and the redundant factors of one training set."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import pandas as pd

from experiments.datasets import factor_tables
from experiments.reports import page
from experiments.studies.small_samples import figures
from hgrl_jax.ensembles import factor_statistics, settings, stages

# The paper's examples; for a table without them, the most extreme factors are plotted.
_NOISE_EXAMPLES = ("Nb", "Dens", "hpro_1", "avg_vs")
_REDUNDANCY_EXAMPLES = ("track_disorder", "Nb", "Dens", "speed_disorder", "Conv")


def _analyze_factors(
    table: factor_tables.Table, rows: np.ndarray, config: settings.Guided
) -> dict[str, Any]:
    """Returns each factor's `snr` and the matrix `g2`, computed on `rows` of `table`."""
    factors = table.factors[rows][None]
    sets = stages.TrainingSets(factors, table.level[rows][None], table.num_levels)
    state = stages.analyze_factors(config, factors, factors[:, :0])
    state = stages.choose_subsets(config, sets, state, jax.random.key(0))
    return {name: np.asarray(state[name])[0] for name in ("snr", "g2")}


def build_section(
    table: factor_tables.Table, rows: np.ndarray, config: settings.Guided
) -> Iterator[page.Part]:
    """Yields Figs. A1 and A2 and the factor statistics, for `rows` of `table` under `config`."""
    snr, g2 = _analyze_factors(table, rows, config).values()
    names, factors = table.names, table.factors[rows].T
    explained_counts = np.sum(g2 < config.theta_ln, axis=0) - 1
    ranked = np.argsort(-snr, kind="stable")

    def select_examples(preferred: tuple[str, ...], fallback: list[int]) -> list[int]:
        return [*map(names.index, preferred)] if set(preferred) <= set(names) else fallback

    yield page.Heading("Noisy and redundant factors (Figs. A1 and A2)")
    yield f"From the {len(rows)} training samples of the first run."
    example_indices = select_examples(_NOISE_EXAMPLES, [*ranked[:2], *ranked[-2:]])
    panels = {f"{names[index]}, SNR {snr[index]:.2f}": factors[index] for index in example_indices}
    yield figures.plot_levels_by_factor(panels, table.level[rows])
    redundant_index = int(explained_counts.argmax())
    nearest = [
        int(index) for index in np.argsort(g2[:, redundant_index]) if index != redundant_index
    ][:4]
    y, *others = select_examples(_REDUNDANCY_EXAMPLES, [redundant_index, *nearest])
    window = factor_statistics.compute_window_size(config.tau, len(rows), config.least_window)
    fit_regression = jax.jit(factor_statistics.fit_local_regression)
    mask = np.ones(len(rows), bool)
    fits = {
        f"{names[x]} (g2 {g2[x, y]:.2f})": (
            factors[x],
            np.asarray(fit_regression(factors[x], factors[y, :, None], mask, window))[:, 0],
        )
        for x in others
    }
    if fits:
        yield figures.plot_regressions(names[y], factors[y], fits)
    columns = {
        "factor": names,
        "SNR": [f"{value:.2f}" for value in snr],
        f"others that leave g2 under {config.theta_ln}": explained_counts,
    }
    yield pd.DataFrame(columns).iloc[ranked]
