"""GPU control flow."""
