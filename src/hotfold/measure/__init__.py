"""Running and timing commands."""
