import os

import jax
import pytest

from experiments.cli import runtime

_LAUNCHER_PREFIXES = ("SLURM_", "OMPI_", "TPU_", "JAX_COORDINATOR", "JAX_NUM_PROC", "JAX_PERSIST")


@pytest.fixture
def calls(monkeypatch):
    """Replaces JAX's setup functions, so that nothing is configured or contacted."""
    calls = {}
    for name in list(os.environ):
        if name.startswith(_LAUNCHER_PREFIXES):
            monkeypatch.delenv(name)
    monkeypatch.setattr(jax.config, "update", calls.__setitem__)
    monkeypatch.setattr(jax.distributed, "initialize", lambda *a, **k: calls.update(join=(a, k)))
    return calls


@pytest.mark.parametrize(
    ("environment", "detect_cluster", "expected"),
    [
        ({}, True, False),
        ({"SLURM_NTASKS": "4"}, True, False),
        ({"SLURM_STEP_NUM_TASKS": "1"}, True, False),
        ({"SLURM_STEP_NUM_TASKS": "4"}, True, True),
        ({"SLURM_STEP_NUM_TASKS": "4"}, False, False),
        ({"SLURM_STEP_NUM_TASKS": "4", "JAX_NUM_PROCESSES": "1"}, True, False),
        ({"TPU_ML_PLATFORM": "JAX"}, True, True),
    ],
)
def test_only_a_multi_process_job_starts_cluster_detection(
    calls, monkeypatch, environment, detect_cluster, expected
):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    runtime.configure_jax(detect_cluster=detect_cluster)
    assert calls.get("join") == (((), {}) if expected else None)


def test_the_environment_variables_of_jax_take_precedence(calls, monkeypatch):
    monkeypatch.setenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "5")
    monkeypatch.setenv("JAX_COORDINATOR_ADDRESS", "localhost:1")
    monkeypatch.setenv("JAX_COORDINATOR_BIND_ADDRESS", "127.0.0.1:1")
    runtime.configure_jax()
    assert "jax_persistent_cache_min_compile_time_secs" not in calls
    assert calls["join"][1]["coordinator_bind_address"] == "127.0.0.1:1"
