"""Reading and writing unwind and exception tables."""
