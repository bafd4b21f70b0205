"""The label page and the sampling of the minutes that it shows."""
