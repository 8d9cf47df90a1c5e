"""The machine IR: a function as the passes see it, its text form, and its validator."""
