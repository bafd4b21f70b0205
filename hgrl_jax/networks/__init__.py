"""Flax Linen modules, which hold parameters and call the functions in `layers`."""
