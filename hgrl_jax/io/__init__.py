"""Atomic file writes and the `.npz` container format."""
