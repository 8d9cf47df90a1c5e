"""The copy that records call paths."""
