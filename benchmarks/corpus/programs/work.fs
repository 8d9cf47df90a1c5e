\ Gforth copies the machine code of its primitives to build longer ones. Judging adds floats, locals and faults.
next-arg s" judge" str= constant judging
: fibonacci ( n -- n ) dup 2 < if exit then dup 1- recurse swap 2 - recurse + ;
create flags 8190 allot
: primes ( -- n ) flags 8190 1 fill 0 8190 2 do flags i + c@ if 1+ 8190 i 2* +do 0 flags i + c! j +loop then loop ;
: refuse 7 throw ;
judging [if] 30 [else] 28 [then] fibonacci . primes . ' refuse catch . cr
judging [if]
  : harmonic { n -- } 0e n 1+ 1 do 1e i s>d d>f f/ f+ loop f. ;
  : null 0 @ . ;
  : divide 1 0 / . ;
  : endless recurse 1+ ;
  100000 harmonic ' null catch . ' divide catch . 0 ' endless catch . cr
  s" 6 7 * ." evaluate cr
[then]
bye
