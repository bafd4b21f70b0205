"""Sector definitions, their geometry and geodesy."""
