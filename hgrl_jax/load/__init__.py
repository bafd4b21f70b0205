"""The load engine: measures scenarios of traffic in groups of sectors, and decides overload."""
