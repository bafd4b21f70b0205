import pytest

from experiments.datasets import dataset

_DATASETS = {}


@pytest.fixture(scope="module")
def cache_datasets():
    """Makes `dataset.load` simulate each config once in a process."""
    load = dataset.load

    def load_cached(config):
        if not config.simulation.kind or config.data.ratings:
            return load(config)
        if (name := dataset.compute_name(config)) not in _DATASETS:
            _DATASETS[name] = load(config)
        return _DATASETS[name]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(dataset, "load", load_cached)
        yield
