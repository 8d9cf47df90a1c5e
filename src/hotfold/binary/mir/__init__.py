"""A function as the passes see it."""
