"""Sets up JAX for an entry point. The library itself changes no setting."""

import importlib.util
import os
import pathlib

import jax

from data_tools import samples
from experiments.cli import compilation_cache
from hgrl_jax import errors

_MAX_CPU_DEVICES = 8


def configure_jax(cache: bool = True, detect_cluster: bool = False) -> None:
    """Configures one device per CPU core, the compilation cache and multi-host execution.

    Call it before the first JAX operation. JAX's environment variables, such as
    `JAX_NUM_CPU_DEVICES` and `JAX_COMPILATION_CACHE_DIR`, take precedence.

    Args:
        cache: whether to use the compilation cache; benchmarks disable it to time compilation.
        detect_cluster: whether the processes of a Slurm step, an MPI job or a TPU pod join
            without `JAX_COORDINATOR_ADDRESS`. `JAX_NUM_PROCESSES=1` keeps them independent.
    """
    has_device_flag = "host_platform_device_count" in os.environ.get("XLA_FLAGS", "")
    if jax.config.values["jax_num_cpu_devices"] < 0 and not has_device_flag:
        get_affinity = getattr(os, "sched_getaffinity", None)
        core_count = len(get_affinity(0)) if get_affinity else os.cpu_count() or 1
        jax.config.update("jax_num_cpu_devices", min(core_count, _MAX_CPU_DEVICES))
    if not cache:
        jax.config.update("jax_enable_compilation_cache", False)
    else:
        _prepare_cache()
    if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    if address := os.environ.get("JAX_COORDINATOR_ADDRESS"):
        _join_hosts(address)
    elif detect_cluster and _is_cluster_job():
        _check_open_mpi()
        jax.distributed.initialize(local_device_ids=_select_local_devices())


def _prepare_cache() -> None:
    """Repairs the compilation cache. The default one is also bounded in size."""
    directory = jax.config.values["jax_compilation_cache_dir"]
    if directory is None:
        directory = str(samples.get_cache_directory() / "jax")
        jax.config.update("jax_compilation_cache_dir", directory)
        compilation_cache.evict_entries(pathlib.Path(directory))
    if directory:
        compilation_cache.remove_corrupt_entries(pathlib.Path(directory))


def _is_cluster_job() -> bool:
    """Returns whether a launcher that JAX recognises may have started several processes."""
    if os.environ.get("JAX_NUM_PROCESSES") == "1":
        return False
    # `srun` sets the step's count; a batch script with `--ntasks` is one process.
    counts = (os.environ.get(name) for name in ("SLURM_STEP_NUM_TASKS", "OMPI_COMM_WORLD_SIZE"))
    # Importing JAX sets this variable on a TPU host. A single host forms a cluster of one.
    return any(count not in (None, "", "1") for count in counts) or "TPU_ML_PLATFORM" in os.environ


def _check_open_mpi() -> None:
    """Raises `InputError` under Open MPI 5 without mpi4py, through which JAX finds process 0."""
    # Only the launcher of earlier versions sets this URI.
    is_version_5 = (
        "OMPI_COMM_WORLD_SIZE" in os.environ and "OMPI_MCA_orte_hnp_uri" not in os.environ
    )
    if is_version_5 and not importlib.util.find_spec("mpi4py"):
        raise errors.InputError(
            "Under Open MPI 5, JAX needs mpi4py. Run `pip install mpi4py`, or set "
            "JAX_COORDINATOR_ADDRESS, JAX_NUM_PROCESSES and JAX_PROCESS_ID."
        )


def _select_local_devices() -> list[int] | None:
    """Returns `local_device_ids`: empty for all visible GPUs, or None for JAX's choice.

    JAX gives each process the GPU whose index is its rank on the node. That idles the other GPUs
    of a node with one process, and finds none where the launcher shows each process only its own.
    """
    environment = os.environ
    if environment.get("JAX_LOCAL_DEVICE_IDS"):
        return None
    if "OMPI_COMM_WORLD_SIZE" in environment:
        is_alone = environment.get("OMPI_COMM_WORLD_LOCAL_SIZE") == "1"
    else:
        is_alone = environment.get("SLURM_STEP_NUM_TASKS", "") == environment.get(
            "SLURM_STEP_NUM_NODES"
        )
    visible_ids = environment.get("CUDA_VISIBLE_DEVICES", "")
    has_one_gpu = bool(visible_ids) and "," not in visible_ids
    return [] if is_alone or has_one_gpu or "SLURM_GPUS_PER_TASK" in environment else None


def _join_hosts(address: str) -> None:
    """Connects to the coordinator at `address`, as set by the environment or the cluster."""
    process_count, process_id = map(os.environ.get, ("JAX_NUM_PROCESSES", "JAX_PROCESS_ID"))
    is_detected = not (process_count and process_id)
    if is_detected:
        _check_open_mpi()
    jax.distributed.initialize(
        address,
        int(process_count) if process_count else None,
        int(process_id) if process_id else None,
        local_device_ids=_select_local_devices() if is_detected else None,
        cluster_detection_method=None if is_detected else "deactivate",
        # By default JAX would listen on every interface.
        coordinator_bind_address=os.environ.get("JAX_COORDINATOR_BIND_ADDRESS", address),
    )
