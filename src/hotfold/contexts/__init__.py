"""Calling contexts."""
