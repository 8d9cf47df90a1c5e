# A template engine, a tokenizer, a graph search, a matrix product and a cache.
use strict;
my @words = map { my $n = $_ * 2654435761 % 4294967296; join '', map { chr(97 + ($n >> 4 * $_) % 16) } 0 .. 2 + $n % 5 } 1 .. 12000;
my %values = map { ($words[$_] => ucfirst $words[-$_]) } 0 .. $#words;
my $template = join "\n", map { "Dear {{$words[$_]}}, you owe $_.50 to \"$words[$_ - 1]\";" } 0 .. $#words;
my %kinds;
for my $round (1 .. 4) {
    (my $page = $template) =~ s/\{\{(\w+)\}\}/$values{$1} || '?'/ge;
    for ($page) {
        while (1) {
            if    (/\G\s+/gc)           { next }
            elsif (/\G(\d+\.?\d*)/gc)   { $kinds{number} += $1 }
            elsif (/\G"([^"]*)"/gc)     { $kinds{string} .= substr $1, 0, 1 }
            elsif (/\G([A-Za-z]\w*)/gc) { $kinds{ uc substr $1, -1 }++ }
            elsif (/\G./gcs)            { $kinds{other}++ }
            else                        { last }
        }
    }
}
print join(' ', map { "$_:" . length $kinds{$_} } sort keys %kinds), "\n";

package Queue;
sub new   { bless [], shift }
sub add   { my $self = shift; push @$self, @_; return }
sub take  { my ($self) = @_; return shift @$self }
sub empty { !@{ $_[0] } }

package main;
my ($queue, %distance) = (Queue->new, 1 => 0);
$queue->add(1);
until ($queue->empty) {
    my $node = $queue->take;
    for my $next (grep { !defined $distance{$_} } $node * 2 % 90001, ($node + 17) % 90001, int($node / 3)) {
        $distance{$next} = $distance{$node} + 1;
        $queue->add($next);
    }
}
my @farthest = sort { $distance{$b} <=> $distance{$a} || $a <=> $b } keys %distance;
my @matrix = map { my $r = $_; [ map { $r * $_ % 7 - 2.5 } 0 .. 99 ] } 0 .. 99;
my $trace = 0;
for my $i (0 .. 99) { for my $j (0 .. 99) { my $sum = 0; $sum += $matrix[$i][$_] * $matrix[$_][$j] for 0 .. 99; $trace += $sum if $i == $j } }
my (%memo, $steps);
$steps = sub { my ($n) = @_; return $n == 1 ? 0 : ($memo{$n} //= 1 + $steps->($n & 1 ? 3 * $n + 1 : $n / 2)) };
my $longest = 0;
for (1 .. 60000) { my $count = $steps->($_); $longest = $count if $count > $longest }
printf "%d %.1f %d\n", $farthest[0], $trace, $longest;
