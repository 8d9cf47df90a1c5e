# Errors, coroutines and text. Judging adds events, child interpreters, limits and runaway recursion.
set judging [expr {[lindex $argv 0] eq "judge"}]
proc tree {depth} { expr {$depth ? [list [tree [incr depth -1]] "node $depth" [tree $depth]] : ""} }
proc failAt {depth} { if {$depth} { failAt [incr depth -1] } else { throw {WORK BOTTOM} bottom } }
proc squares {} { for {set i 0} 1 {incr i} { yield [expr {$i * $i}] } }
proc endless {} { endless }

puts [zlib crc32 [tree [expr {12 + $judging}]]]
try { failAt 3 } trap WORK {message options} { puts [dict get $options -errorinfo] } finally { puts finally }
coroutine next squares
for {set i 0} {$i < 50000} {incr i} { dict incr remainders [expr {[next] % 11}] }
puts $remainders
if {!$judging} exit

puts [list [catch endless message] $message [expr {3 ** 500 % 1000003}] [regsub -all {(a)(.)} abracadabra {\2\1}]]
oo::class create Counter { variable n; method add {} { incr n } }
Counter create counter
after 5 { set done [counter add] }
vwait done
interp create -safe child
interp limit child commands -value 1000
puts [list $done [catch { child eval { while 1 { eval set x 1 } } } message] $message [exec echo piped]]
puts [list [clock format 1000000000 -gmt 1] [lsort -dictionary {a10 a9 B1}] [binary encode base64 [binary format Iq 1 2.5]]]
