#!/bin/sh
# Other commands, keys and sizes than in training, for the server on the socket $1.
set -e
load() { redis-benchmark -s "$socket" -q -c 20 -n 60000 -r 50000 -P 32 "$@" >/dev/null; }
socket=$1
load set user:__rand_int__ a-longer-value-than-in-training ex 600
load mget user:__rand_int__ user:__rand_int__
load hincrby visits page:__rand_int__ 3
load hget visits page:__rand_int__
load rpush queue job:__rand_int__
load lpop queue
load sismember members __rand_int__
