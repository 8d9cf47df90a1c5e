# A server on a socket in this folder. PostgreSQL refuses to be root, so a user namespace hides that.
[ "$(id -u)" != 0 ] || exec unshare --map-user=1000 --map-group=1000 bash -eu "${BASH_SOURCE[0]}" "$@"
export PATH=/usr/lib/postgresql/15/bin:$PATH PGHOST=$PWD PGUSER=owner PGDATABASE=postgres
initdb --no-sync --locale=C -U owner -D data > /dev/null
pg_ctl start -s -D data -l log -o "-F -k '$PWD' -c listen_addresses= -c jit=off"
trap 'pg_ctl stop -s -D data' EXIT
pgbench -i -q 2> /dev/null
pgbench --client 4 --transactions 500 --random-seed "${#1}$(printf %d "'$1")" 2> /dev/null | grep processed
psql -Xc 'select sum(abalance), count(*) from pgbench_accounts where abalance <> 0'
psql -X -v ON_ERROR_STOP=1 -f "$PROJECT/benchmarks/binary/workloads/$1.pgsql"
psql -Xc "do \$\$ begin perform 1 / 0; exception when division_by_zero then raise notice 'caught'; end \$\$"
