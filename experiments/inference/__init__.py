"""Rating of recordings and live feeds, with explanations."""
