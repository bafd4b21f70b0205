"""Benchmarks of this project against peer implementations."""
