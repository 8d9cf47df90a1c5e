{ OMP_NUM_THREADS=3 OMP_WAIT_POLICY=passive "$BUILT/work" "$1" 2>&1 || echo "status $?"; } | sed -E 's/0x[0-9a-f]+//'
