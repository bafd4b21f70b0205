"""Controller instructions and complexity ratings."""
