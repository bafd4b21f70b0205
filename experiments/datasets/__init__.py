"""Labelled sector-minutes and factor tables."""
