"""Cross-validation, sweeps and run directories."""
