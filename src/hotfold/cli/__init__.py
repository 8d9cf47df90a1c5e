"""The command line: arguments in, one library call, text or JSON out.

Commands import the library inside their bodies, so that each pays only for its own start-up.
"""
