"""Flags, flag validation and JAX setup shared by the entry points."""
