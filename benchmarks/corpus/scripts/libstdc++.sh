g++ -O1 "$PROJECT/examples/$1.cpp" -o example && ./example
g++ -O2 "$PROJECT/tests/binary/programs/tour.cpp" -o tour && ./tour "$([ "$1" = train ] && echo 2000 || echo 9000)"
/usr/bin/cmake --help-modules | cksum
bash -eu "$SCRIPTS/gdb.sh" train
[ "$1" = train ] || bash -eu "$SCRIPTS/cmake.sh" judge
