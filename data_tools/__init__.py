"""Converts files to snapshot tables: all code that needs identity, time or a polygon."""
