"""The implementations of the commands, after flag validation."""
