"""Pairwise geometry, and conversions between packed and padded graphs."""
