g++ -g -O1 "$PROJECT/tests/binary/programs/tour.cpp" -o tour
commands=("break thrower" run backtrace "info locals" next finish "ptype Square" "print nothing" "disassemble choose")
[ "$1" = train ] || commands+=(delete "catch throw" continue backtrace "info line main" "print 1 / 0" "list catcher"
    "python print(gdb.lookup_type('Strip').sizeof)" "info functions ^c[ah]" "print \$_siginfo.si_signo" "x/9i \$pc")
arguments=()
for command in "${commands[@]}" kill; do arguments+=(-ex "$command"); done
/usr/bin/gdb -batch -nx "${arguments[@]}" ./tour 2>&1 | sed -E 's/0x[0-9a-f]{9,}|process [0-9]+//g'
