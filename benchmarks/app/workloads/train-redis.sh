#!/bin/sh
# Start a server on the socket $1, load it with the standard mix, and stop it.
set -e
redis-server --port 0 --unixsocket "$1" --save '' --loglevel warning >/dev/null &
until redis-cli -s "$1" ping >/dev/null 2>&1; do sleep 0.05; done
redis-benchmark -s "$1" -q -n 100000 -r 10000 -P 16 -t set,get,incr,lpush,rpop,sadd,spop,hset,zadd,zpopmin,mset >/dev/null
redis-benchmark -s "$1" -q -n 10000 -P 16 -t lrange_100 >/dev/null
redis-cli -s "$1" get counter:000000000001 >/dev/null
redis-cli -s "$1" shutdown nosave
wait
