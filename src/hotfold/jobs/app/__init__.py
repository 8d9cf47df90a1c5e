"""Optimize all the files in which a command spends its time. `engine` gives the order of the steps."""
