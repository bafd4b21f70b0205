"""Simulated approach and en-route traffic, with a controller in the loop.

A position is a complex number, north + 1j * east in NM from the centre of its sector,
so that the angle of a displacement is its bearing. Times are seconds after midnight.
"""
