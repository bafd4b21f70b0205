"""Factor selection for ensemble members: guided sampling, PCA and a genetic algorithm."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from hgrl_jax.ensembles import factor_statistics

_FOLD_COUNT = 3
_MUTATION_RATE = 0.2


def sample_guided_subsets(
    snr: jax.Array,
    g2: jax.Array,
    key: jax.Array,
    *,
    members: int,
    size: int,
    alpha: ArrayLike,
    beta: ArrayLike,
    theta_ln: ArrayLike,
    theta_nh: ArrayLike,
) -> jax.Array:
    """Returns `[members, size]` factor indices in sampling order (Table 1).

    A candidate's probability is proportional to `snr^alpha * I^beta`, where `I` is its
    mean independence level given the factors already sampled, and `0^0` is 1. If every
    candidate has weight 0, the distribution is uniform.

    Args:
        snr: `[F]` from `factor_statistics.compute_signal_to_noise`.
        g2: `[F, F]` from `factor_statistics.compute_independence`.
    """
    levels = factor_statistics.compute_independence_level(g2, theta_ln, theta_nh)
    relevance = jnp.where(alpha == 0, 0.0, alpha * jnp.log(snr))

    def sample_factor(
        carry: tuple[jax.Array, jax.Array], gumbel: jax.Array
    ) -> tuple[tuple[jax.Array, jax.Array], jax.Array]:
        is_unused, level_sum = carry
        # The sum of the levels replaces their mean, since only proportions matter.
        log_weight = relevance + beta * jnp.log(jnp.maximum(level_sum, 1))
        log_weight = jnp.where((is_unused & (log_weight > -jnp.inf)).any(), log_weight, 0.0)
        index = jnp.argmax(jnp.where(is_unused, log_weight + gumbel, -jnp.inf))
        return (is_unused.at[index].set(False), level_sum + levels[index]), index

    start = (jnp.ones(len(snr), bool), jnp.zeros(len(snr)))
    noise = jax.random.gumbel(key, (members, size, len(snr)))
    return jax.vmap(lambda gumbel: jax.lax.scan(sample_factor, start, gumbel)[1])(noise)


def select_principal_subset(factors: jax.Array, level: jax.Array, *, size: int) -> jax.Array:
    """Returns `[size]` indices: each principal component's unused factor of largest loading.

    Args:
        factors: `[N, F]` finite values, which are standardised here.
        level: `[N]` used only as a mask: rows with 0 are ignored.
    """
    is_real = (level > 0)[:, None]
    centered = jnp.where(is_real, factors - factors.mean(0, where=is_real)[None], 0.0)
    norm = jnp.linalg.norm(centered, axis=0, keepdims=True)
    standardized = centered / jnp.where(norm > 0, norm, 1.0)
    _, components = jnp.linalg.eigh(jnp.dot(standardized.T, standardized, precision="highest"))

    def select_factor(is_unused: jax.Array, loading: jax.Array) -> tuple[jax.Array, jax.Array]:
        best = jnp.argmax(jnp.where(is_unused, jnp.abs(loading), -1))
        return is_unused.at[best].set(False), best

    return jax.lax.scan(select_factor, jnp.ones(len(components), bool), components.T[::-1][:size])[
        1
    ]


def select_genetic_subset(
    factors: jax.Array,
    level: jax.Array,
    key: jax.Array,
    *,
    num_levels: int,
    size: int,
    population: int,
    generations: int,
) -> jax.Array:
    """Returns `[size]`: the factor indices of the best subset found by a genetic algorithm.

    Fitness is the 3-fold accuracy of a nearest-centroid classifier. It uses binary
    tournament selection, crossover by sampling from the parents' union, mutation of one
    factor with probability 0.2, and elitism of one subset.

    Args:
        factors: `[N, F]` scaled values.
        level: `[N]` from 1; 0 for a row to ignore.
    """
    num_factors = factors.shape[1]
    distances = _compute_centroid_distances(factors, level, num_levels)

    def to_mask(subsets: jax.Array) -> jax.Array:
        return jax.nn.one_hot(subsets, num_factors).sum(-2)

    def compute_fitness(subsets: jax.Array) -> jax.Array:
        distance = jnp.einsum("pf,cnf->cpn", to_mask(subsets), distances)
        return jnp.sum(1 + distance.argmin(0) == level[None], axis=-1)

    def run_generation(subsets: jax.Array, noise: jax.Array) -> tuple[jax.Array, None]:
        crossover_noise, mutation_noise, tournament_noise, mutation_draw = jnp.split(
            noise, [num_factors, 2 * num_factors, 2 * num_factors + 4], axis=-1
        )
        score = compute_fitness(subsets)
        first, second = jnp.split((tournament_noise * population).astype(int), 2, axis=-1)
        parents = jnp.where(score[first] >= score[second], first, second)
        _, children = jax.lax.top_k(to_mask(subsets)[parents].max(1) + crossover_noise, size)
        if size < num_factors:
            replacement = jnp.argmax(mutation_noise - to_mask(children), axis=-1)
            last = jnp.where(mutation_draw[:, 0] < _MUTATION_RATE, replacement, children[:, -1])
            children = children.at[:, -1].set(last)
        return children.at[0].set(subsets[score.argmax()]), None

    noise = jax.random.uniform(key, (1 + generations, population, 2 * num_factors + 5))
    _, initial_subsets = jax.lax.top_k(noise[0, :, :num_factors], size)
    subsets, _ = jax.lax.scan(run_generation, initial_subsets, noise[1:])
    return subsets[compute_fitness(subsets).argmax()]


def _compute_centroid_distances(factors: jax.Array, level: jax.Array, num_levels: int) -> jax.Array:
    """Returns `[C, N, F]` squared differences from each level's centroid in the other folds."""
    is_member = level[None] == jnp.arange(1, num_levels + 1)[:, None]
    fold = jnp.sum(jnp.cumsum(is_member, axis=1) * is_member, axis=0) % _FOLD_COUNT
    is_training = is_member[:, None] & (fold[None] != jnp.arange(_FOLD_COUNT)[:, None])[None]
    count = is_training.sum(-1, keepdims=True)
    centroid = jnp.where(count > 0, is_training @ factors / jnp.maximum(count, 1), 1e6)
    return (factors[None] - centroid[:, fold]) ** 2
