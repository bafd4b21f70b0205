import gc

import jax

jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_num_cpu_devices", 2)
# The tests compile far more than they run.
jax.config.update("jax_disable_most_optimizations", True)
# JAX's caches hold millions of objects, which each full collection traverses.
gc.set_threshold(100_000)

_jit = jax.jit


def _jit_without_optimizations(*args, compiler_options=None, **options):
    """Returns `jax.jit`'s result, at level 0 even if `compiler_options` sets another."""
    if compiler_options:
        options["compiler_options"] = compiler_options | {"xla_backend_optimization_level": 0}
    return _jit(*args, **options)


jax.jit = _jit_without_optimizations
