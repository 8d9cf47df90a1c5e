-- A graph with integer keys: reachability, distances, triangles and a ranking.
CREATE TABLE edge(tail INT, head INT, weight INT, PRIMARY KEY (tail, head)) WITHOUT ROWID;
WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i < 2799)
INSERT OR IGNORE INTO edge SELECT i % 700, (i * i / 7 + i * 3 + 1) % 700, i % 5 + 1 FROM n;
CREATE INDEX edge_backwards ON edge(head, tail);
WITH RECURSIVE seen(node) AS (SELECT 1 UNION SELECT head FROM edge, seen WHERE tail = node) SELECT count(*) FROM seen;
WITH RECURSIVE walk(node, cost) AS (SELECT 1, 0 UNION SELECT head, cost + weight FROM edge, walk WHERE tail = node AND cost < 14 ORDER BY 2)
SELECT count(*), sum(best) FROM (SELECT min(cost) AS best FROM walk GROUP BY node);
SELECT count(*) FROM edge AS a, edge AS b, edge AS c WHERE a.head = b.tail AND b.head = c.tail AND c.head = a.tail;
CREATE TABLE standing(node INTEGER PRIMARY KEY, degree INT, score REAL);
INSERT INTO standing SELECT tail, count(*), 1 FROM edge GROUP BY tail;
UPDATE standing SET score = 0.15 + 0.85 * (SELECT total(s.score / s.degree) FROM edge JOIN standing AS s ON s.node = tail WHERE head = standing.node);
UPDATE standing SET score = 0.15 + 0.85 * (SELECT total(s.score / s.degree) FROM edge JOIN standing AS s ON s.node = tail WHERE head = standing.node);
SELECT node, round(score, 3) FROM standing ORDER BY score DESC, node LIMIT 3;
SELECT count(*) FROM (SELECT tail, head FROM edge INTERSECT SELECT head, tail FROM edge);
