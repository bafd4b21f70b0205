"""Cleaning, validation and windowing of surveillance reports."""
