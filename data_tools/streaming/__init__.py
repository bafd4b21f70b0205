"""Snapshot tables from a live feed of JSON lines."""
