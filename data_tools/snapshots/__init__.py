"""Per-minute aircraft states and the snapshot table."""
