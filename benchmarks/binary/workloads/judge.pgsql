CREATE TEMP TABLE page(path text PRIMARY KEY, section text, bytes bigint);
INSERT INTO page SELECT '/docs/' || x, 'section ' || x % 57, x * 37 % 90000 FROM generate_series(0, 9999) x;
CREATE TEMP TABLE visit AS SELECT timestamp '2021-03-01' + x * interval '43 seconds' AS at, x::bigint * x % 6007 AS visitor, '/docs/' || x * 131 % 10000 AS path, CASE WHEN x % 41 = 0 THEN 404 ELSE 200 END AS status FROM generate_series(0, 119999) x;
CREATE INDEX ON visit(visitor, at);
SELECT section, count(DISTINCT visitor), round(avg(bytes), 2) FROM visit JOIN page USING (path) GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 3;
SELECT max(gap) FROM (SELECT at - lag(at) OVER (PARTITION BY visitor ORDER BY at) AS gap FROM visit) gaps;
DO $$ BEGIN FOR n IN 1..4000 LOOP EXECUTE 'UPDATE page SET bytes = bytes + (SELECT count(*) FROM visit WHERE visitor = ' || n || ' AND status > 200) WHERE path = ''/docs/' || n || ''''; END LOOP; END $$;
SELECT sum(bytes), length(string_agg(path, ',')) FROM page WHERE NOT EXISTS (SELECT FROM visit WHERE visit.path = page.path AND status = 404);
