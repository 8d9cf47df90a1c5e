LD_PRELOAD=$FILE "$BUILT/allocate" "$1" 2>&1 | sed 's/ @ .*//'
"$BUILT/hooks" "$1"
HEAPPROFILE=heap "$BUILT/hooks" "$1"
# The totals of each allocating stack, and its depth.
awk '/\] @ 0x/ { print $1, $2, NF }' heap.0001.heap | sort
[ "$1" = judge ] || exit 0
HEAPCHECK=normal HEAP_CHECK_DUMP_DIRECTORY=. "$BUILT/hooks" judge 2>&1 | grep -aE '^(Leak (check|of)|Check failed|No leaks)'
