"""Joins the load engine to state tables: observed traffic, forecasts and opening schemes."""
