"""The training loop, device sharding and shape bucketing."""
