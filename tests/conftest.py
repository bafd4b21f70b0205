import jax

jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_num_cpu_devices", 2)
# The tests compile far more than they run.
jax.config.update("jax_disable_most_optimizations", True)
