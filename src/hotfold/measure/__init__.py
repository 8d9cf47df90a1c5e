"""Running and timing commands.

stand-in  a copy of a program, such as a counting or an optimized one, that a command runs in the program's place
cover     a stand-in at the original's own path, by a bind mount or by `ptrace`
keeper    the forked process that starts a command, adopts its orphans and ends them all
side      one of the things that a benchmark compares
pace      the time of some fixed work during a run, which shows how fast the machine was
"""
