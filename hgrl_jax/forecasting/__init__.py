"""The pretrained forecaster: precedent search, network, and sampled futures."""
