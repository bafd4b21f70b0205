"""Classifiers of a table of factors: guided subspace ensembles and their baselines.

From Zhu, Cao and Cai, "Measuring air traffic complexity based on small samples",
Chinese Journal of Aeronautics 30(4), 2017. The entry point is `classifier.fit`.
"""

lazy from hgrl_jax.ensembles.estimator import GuidedSubspaceClassifier

__all__ = ["GuidedSubspaceClassifier"]
