"""Entry points, configs, studies, reports and benchmarks."""
