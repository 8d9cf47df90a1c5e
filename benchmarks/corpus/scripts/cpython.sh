# Trains on a few modules of CPython's own suite, and is judged on many. None of them uses the network.
modules="dict list set re json generators exceptions"
[ "$1" = train ] || modules+=" array ast binop bisect builtin bytes call class cmath codecs collections compile complex
    contextlib copy coroutines csv dataclasses decorators deque descr difflib enum float format fractions frame fstring
    functools gc grammar hash heapq int iter itertools long marshal math memoryview operator patma pickle pow random
    range scope slice sort statistics string struct super sys_setprofile sys_settrace textwrap thread time traceback
    tuple types typing unicode unpack weakref with yield_from zlib"
/usr/bin/python3.11 "$PROJECT/benchmarks/binary/workloads/$1.py"
/usr/bin/python3.11 -m test -v $(printf 'test_%s ' $modules) > log 2>&1 || true
grep -aE '^(FAIL:|ERROR:|OK|FAILED|Tests result|[0-9]+ tests? )' log
grep -aoE '^Ran [0-9]+ tests?' log
grep -aq '^Tests result' log
