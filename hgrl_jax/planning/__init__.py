"""Sector configurations, the load of merged sectors, and optimal opening schemes."""
