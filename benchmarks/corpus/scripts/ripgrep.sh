search() { /usr/bin/rg "$@" /usr/include/c++ | sort | cksum; }
search -n 'std::\w+<' && search -ic iterator && search -F -e allocator -e traits
[ "$1" = judge ] || exit 0
search -U 'template<[^>]*>\s+struct' && search -ow '\p{Lu}\w{20,}' -r '<$0>' && search -l -g '*.tcc' -v x
search -C2 --color always 'noexcept\(' && /usr/bin/rg '(' || echo "status $?"
