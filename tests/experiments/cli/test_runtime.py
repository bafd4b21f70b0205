import os

import jax
import pytest

from experiments.cli import runtime
from hgrl_jax import errors

_LAUNCHER_PREFIXES = (
    "CUDA_",
    "JAX_LOCAL",
    "SLURM_",
    "OMPI_",
    "TPU_",
    "JAX_COORDINATOR",
    "JAX_NUM_PROC",
    "JAX_PERSIST",
)


@pytest.fixture
def calls(monkeypatch, tmp_path):
    """Replaces JAX's setup functions, so that nothing is configured or contacted."""
    calls = {}
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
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
    assert calls.get("join") == (((), {"local_device_ids": None}) if expected else None)


def test_the_environment_variables_of_jax_take_precedence(calls, monkeypatch):
    monkeypatch.setenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "5")
    monkeypatch.setenv("JAX_COORDINATOR_ADDRESS", "localhost:1")
    monkeypatch.setenv("JAX_COORDINATOR_BIND_ADDRESS", "127.0.0.1:1")
    runtime.configure_jax()
    assert "jax_persistent_cache_min_compile_time_secs" not in calls
    assert calls["join"][1]["coordinator_bind_address"] == "127.0.0.1:1"


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({"SLURM_STEP_NUM_NODES": "4"}, []),
        ({"SLURM_STEP_NUM_NODES": "2", "CUDA_VISIBLE_DEVICES": "0,1"}, None),
        ({"SLURM_STEP_NUM_NODES": "2", "CUDA_VISIBLE_DEVICES": "0"}, []),
        ({"SLURM_STEP_NUM_NODES": "4", "JAX_LOCAL_DEVICE_IDS": "1"}, None),
    ],
)
def test_a_task_with_its_own_node_or_gpu_uses_every_visible_gpu(
    calls, monkeypatch, environment, expected
):
    for name, value in (environment | {"SLURM_STEP_NUM_TASKS": "4"}).items():
        monkeypatch.setenv(name, value)
    runtime.configure_jax(detect_cluster=True)
    assert calls["join"][1] == {"local_device_ids": expected}


def test_open_mpi_5_without_mpi4py_is_refused(calls, monkeypatch):
    monkeypatch.setattr(runtime.importlib.util, "find_spec", lambda name: None)
    monkeypatch.setenv("OMPI_COMM_WORLD_SIZE", "2")
    with pytest.raises(errors.InputError, match="pip install mpi4py"):
        runtime.configure_jax(detect_cluster=True)
    monkeypatch.setenv("OMPI_MCA_orte_hnp_uri", "1.0;tcp://127.0.0.1:1")
    runtime.configure_jax(detect_cluster=True)
    assert "join" in calls
