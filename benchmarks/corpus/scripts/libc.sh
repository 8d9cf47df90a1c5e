bash -eu "$SCRIPTS/perl.sh" "$1"
g++ -O2 "$PROJECT/tests/binary/programs/tour.cpp" -o tour && ./tour
cat /usr/include/*.h | sort | sed -E 's/([a-z]+)_([a-z]+)/\2\1/g' | awk '{ printf "%s %.3f\n", $2, NR / 7 }' | cksum
[ "$1" = judge ] || exit 0
bash -eu "$SCRIPTS/git.sh" judge
iconv -f latin1 -t utf-16 /usr/include/stdio.h | cksum && date -ud @1e9 2>&1 || date -ud '2001-09-09 +3 weeks'
/usr/bin/python3.11 -m test test_{math,time,threading_local,os,locale,strftime} 2>&1 | grep -aE '^Tests result'
