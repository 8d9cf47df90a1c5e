"""Graph algorithms over integer ids, shared by the binary, IR and GPU code. Internal to hotfold.

A graph is a list that gives, for each node from 0 up, the nodes its edges lead to. Nothing here recurses.
"""
