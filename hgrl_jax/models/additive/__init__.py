"""The default model, `hgrl`, which sums per-aircraft predictions."""
