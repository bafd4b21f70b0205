"""Finds and opens input files, whatever their compression or archive format."""
