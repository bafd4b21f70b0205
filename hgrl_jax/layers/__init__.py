"""The parameter-free functions that the networks are built from."""
