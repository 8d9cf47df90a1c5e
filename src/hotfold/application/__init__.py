"""The folder that `app optimize` writes, and the ways to deploy it."""
