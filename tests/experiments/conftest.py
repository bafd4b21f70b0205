import pytest

from experiments.runner import data_loading

_DATASETS = {}


@pytest.fixture(scope="module")
def cache_datasets():
    """Makes `data_loading.load_dataset` simulate each config once in a process."""
    load = data_loading.load_dataset

    def load_cached(config):
        if not config.simulation.kind or config.data.ratings:
            return load(config)
        if (name := data_loading.compute_dataset_name(config)) not in _DATASETS:
            _DATASETS[name] = load(config)
        return _DATASETS[name]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(data_loading, "load_dataset", load_cached)
        yield
