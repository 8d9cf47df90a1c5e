-- A web log: other tables, keys and queries than in training.
CREATE TABLE page(path TEXT PRIMARY KEY, section TEXT, bytes INT) WITHOUT ROWID;
CREATE TABLE visit(at INT, visitor INT, path TEXT, status INT, seconds REAL, agent TEXT);
CREATE TABLE daily(day INT, section TEXT, hits INT, PRIMARY KEY (day, section));
WITH RECURSIVE k(x) AS (VALUES (0) UNION ALL SELECT x + 1 FROM k WHERE x < 9999)
INSERT INTO page SELECT '/docs/' || (x % 57) || '/' || x, 'section ' || (x % 57), x * 37 % 90000 FROM k;
WITH RECURSIVE k(x) AS (VALUES (0) UNION ALL SELECT x + 1 FROM k WHERE x < 139999)
INSERT INTO visit SELECT 1600000000 + x * 43, x * x % 6007, '/docs/' || (x * 131 % 10000 % 57) || '/' || (x * 131 % 10000),
  CASE WHEN x % 41 = 0 THEN 404 WHEN x % 97 = 0 THEN 500 ELSE 200 END, x % 313 / 100.0, printf('Agent/%d.%02d', x % 7, x % 23) FROM k;
CREATE INDEX visit_by_visitor ON visit(visitor, at DESC);
CREATE INDEX visit_by_path ON visit(path, status);
INSERT INTO daily SELECT at / 86400, section, 1 FROM visit JOIN page USING (path) WHERE status = 200
  ON CONFLICT DO UPDATE SET hits = hits + 1;
SELECT section, sum(hits), min(hits) FROM daily GROUP BY section HAVING sum(hits) > 100 ORDER BY 2 DESC, 1 LIMIT 5;
SELECT agent, count(*), round(avg(seconds), 3) FROM visit WHERE agent LIKE 'agent/_.1%' GROUP BY 1 ORDER BY 3, 1 LIMIT 5;
SELECT count(*) FROM page WHERE NOT EXISTS (SELECT 1 FROM visit WHERE visit.path = page.path AND status >= 400);
SELECT max(gap) FROM (SELECT at - lag(at) OVER (PARTITION BY visitor ORDER BY at) AS gap FROM visit WHERE visitor < 2500);
UPDATE visit SET path = replace(path, 'docs', 'old'), seconds = seconds * 2 WHERE visitor % 5 = 0;
DELETE FROM visit WHERE status <> 200 OR seconds > 5;
SELECT strftime('%m', at, 'unixepoch') AS month, count(DISTINCT visitor) FROM visit GROUP BY month;
SELECT length(group_concat(path)) FROM (SELECT path FROM visit UNION SELECT path FROM page);
