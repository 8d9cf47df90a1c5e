# Reports from text: patterns, hashes, sorting, references, objects and recursion.
use strict;
my ($seed, @lines, %by_user) = (1);
sub next_number { $seed = ($seed * 1103515245 + 12345) % 2147483648; return ($seed >> 8) % shift }
push @lines, sprintf "%02d:%02d user%d %s /path/%x size=%d", next_number(24), next_number(60), next_number(900),
    (qw(GET PUT POST))[next_number(3)], next_number(5000), next_number(1e5) for 1 .. 50000;
for my $line (@lines) {
    my ($hour, $user, $verb, $size) = $line =~ /^(\d+):\d+ (\w+) ([A-Z]+) \S+ size=(\d+)$/ or die;
    $by_user{$user}{$verb} += $size;
    push @{ $by_user{$user}{hours} }, $hour if $hour > 11 && !exists $by_user{$user}{seen}{$hour};
    $by_user{$user}{seen}{$hour}++;
    (my $copy = lc $line) =~ s/(\d+)/<$1>/g;
    $by_user{$user}{length} += length(join '-', reverse split / /, $copy) + index $copy, 'path';
}
my @top = sort { ($by_user{$b}{GET} // 0) <=> ($by_user{$a}{GET} // 0) or $a cmp $b } keys %by_user;
print join(',', map { "$_=$by_user{$_}{length}" } grep { defined } @top[0 .. 4]), "\n";

package Account;
sub new { my ($class, %fields) = @_; return bless { balance => 0, %fields }, $class }
sub deposit { my ($self, $amount) = @_; die "too much\n" if $amount > 990; $self->{balance} += $amount; return $self }
sub balance { $_[0]{balance} }

package main;
my @accounts = map { Account->new(name => "n$_") } 0 .. 99;
my $refused = 0;
for (my $i = 0; $i < 150000; $i++) {
    eval { $accounts[$i % @accounts]->deposit(next_number(1000))->balance; 1 } or $refused++;
}
sub fibonacci { my $n = shift; $n < 2 ? $n : fibonacci($n - 1) + fibonacci($n - 2) }
my $text = '';
while (length $text < 400000) { $text .= substr($lines[next_number(100)], 3, 6) . chr(65 + $refused++ % 26) }
print "$refused ", fibonacci(24), ' ', ($text =~ tr/a-z//), ' ', scalar(my @sorted = sort @lines), "\n";
