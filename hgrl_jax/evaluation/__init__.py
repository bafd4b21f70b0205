"""Data splits, metrics and probability calibration."""
