/usr/bin/perl "$PROJECT/benchmarks/binary/workloads/$1.pl"
/usr/bin/pod2text /usr/share/perl/5.*[0-9].*.*/CPAN.pm | cksum
[ "$1" = judge ] || exit 0
/usr/bin/perl -MO=Deparse /usr/bin/pod2man 2>&1 | cksum
/usr/bin/perl -MMath::BigFloat -e 'print Math::BigFloat->bpi(400), "\n"'
/usr/bin/perl -Mthreads -MJSON::PP -e 'print $_->join for map { async { encode_json [1 .. 9] } } 1 .. 3'
/usr/bin/perl -e '$SIG{USR1} = sub { die "signal\n" }; eval { kill USR1 => $$; sleep 1 }; print $@; fork ? wait : exit 3; print $?'
