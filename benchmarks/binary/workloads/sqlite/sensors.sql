-- Readings over time: moving windows, buckets, a pivot and the nearest earlier reading.
CREATE TABLE reading(sensor INT, at REAL, level REAL, raw BLOB);
WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i < 1799)
INSERT INTO reading SELECT i % 6, julianday('2023-03-01') + i / 200.0, nullif(i * i % 101, 5) / 4.0 - 9, zeroblob(i % 200) FROM n;
CREATE INDEX reading_by_time ON reading(sensor, at) WHERE level IS NOT NULL;
SELECT sensor, round(max(abs(level - mean)), 3), max(peak) FROM (
  SELECT sensor, level, avg(level) OVER near AS mean, max(level) OVER near AS peak FROM reading
  WINDOW near AS (PARTITION BY sensor ORDER BY at ROWS BETWEEN 5 PRECEDING AND 5 FOLLOWING)) GROUP BY sensor;
SELECT date(at), sum(iif(sensor = 0, level, 0)), sum(CASE sensor WHEN 1 THEN level WHEN 2 THEN -level END), sum(length(raw)) FROM reading GROUP BY 1 LIMIT 4;
SELECT quarter, min(level), max(level) FROM (SELECT level, ntile(4) OVER (ORDER BY level) AS quarter FROM reading WHERE level NOTNULL) GROUP BY 1;
UPDATE reading SET level = (SELECT level FROM reading AS r WHERE r.sensor = reading.sensor AND r.at < reading.at AND r.level IS NOT NULL ORDER BY r.at DESC LIMIT 1)
  WHERE level IS NULL OR level > 12;
SELECT CAST(level / 5 AS INT) AS bucket, count(*), time(max(at)) FROM reading GROUP BY bucket;
