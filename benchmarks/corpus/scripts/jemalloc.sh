LD_PRELOAD=$FILE "$BUILT/allocate" "$1"
MALLOC_CONF=prof:true,prof_final:true,lg_prof_sample:14 LD_PRELOAD=$FILE "$BUILT/allocate" "$1"
head -qn1 jeprof.*.heap
[ "$1" = judge ] || exit 0
MALLOC_CONF=background_thread:true,junk:true,tcache:false,dirty_decay_ms:1 LD_PRELOAD=$FILE "$BUILT/allocate" judge
MALLOC_CONF=stats_print:true,stats_print_opts:Jmdablxe,narenas:2 LD_PRELOAD=$FILE /bin/true 2>&1 | tr -d 0-9 | cksum
