"""The counting copy."""
