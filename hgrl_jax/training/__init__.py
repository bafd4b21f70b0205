"""The training loop and device sharding."""
