"""The experiments of the small-sample paper: its section 4 and its appendix."""

from experiments.studies.small_samples.study import run

__all__ = ["run"]
