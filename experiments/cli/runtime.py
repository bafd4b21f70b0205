"""Sets up JAX for an entry point. The library itself changes no setting."""

import os

import jax

from data_tools import samples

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
    elif jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(samples.get_cache_directory() / "jax"))
    if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    if address := os.environ.get("JAX_COORDINATOR_ADDRESS"):
        _join_hosts(address)
    elif detect_cluster and _is_cluster_job():
        jax.distributed.initialize()


def _is_cluster_job() -> bool:
    """Returns whether a launcher that JAX recognises may have started several processes."""
    if os.environ.get("JAX_NUM_PROCESSES") == "1":
        return False
    # `srun` sets the step's count; a batch script with `--ntasks` is one process.
    counts = (os.environ.get(name) for name in ("SLURM_STEP_NUM_TASKS", "OMPI_COMM_WORLD_SIZE"))
    # Importing JAX sets this variable on a TPU host. A single host forms a cluster of one.
    return any(count not in (None, "", "1") for count in counts) or "TPU_ML_PLATFORM" in os.environ


def _join_hosts(address: str) -> None:
    """Connects to the coordinator at `address`, as set by the environment or the cluster."""
    process_count, process_id = map(os.environ.get, ("JAX_NUM_PROCESSES", "JAX_PROCESS_ID"))
    jax.distributed.initialize(
        address,
        int(process_count) if process_count else None,
        int(process_id) if process_id else None,
        cluster_detection_method="deactivate" if process_count and process_id else None,
        # By default JAX would listen on every interface.
        coordinator_bind_address=os.environ.get("JAX_COORDINATOR_BIND_ADDRESS", address),
    )
