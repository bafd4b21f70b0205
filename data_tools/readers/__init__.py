"""Parses input files into tables with standard columns and units."""
