-- A school: constraints, views, cascades, savepoints and a change of schema.
PRAGMA foreign_keys = ON;
CREATE TABLE pupil(id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT NOT NULL COLLATE NOCASE, year INT CHECK (year BETWEEN 1 AND 12));
CREATE TABLE course(code TEXT PRIMARY KEY, teacher TEXT, hours INT DEFAULT 2);
CREATE TABLE mark(pupil INT REFERENCES pupil ON DELETE CASCADE, course TEXT REFERENCES course, term INT, score REAL, UNIQUE (pupil, course, term));
CREATE VIEW report AS SELECT pupil, name, year, avg(score) AS mean, count(*) AS marks FROM mark JOIN pupil ON id = pupil GROUP BY pupil;
WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 4000)
INSERT INTO pupil(name, year) SELECT char(65 + i % 26, 97 + i * 7 % 26, 97 + i * 11 % 23) || ' ' || (i % 89), i % 12 + 1 FROM n;
INSERT INTO course(code, teacher) SELECT 'C' || id, name FROM pupil WHERE id <= 60;
CREATE INDEX pupil_by_name ON pupil(name);
INSERT OR IGNORE INTO mark SELECT id, code, column1, (id * column1 + course.rowid * 17) % 61 + 39.5
  FROM pupil, course, (VALUES (1), (2), (3)) WHERE (id + course.rowid) % 10 = 0;
SELECT year, round(max(mean), 2), sum(marks) FROM report GROUP BY year;
SAVEPOINT trial;
UPDATE mark SET score = min(100, score * 1.1) WHERE course IN (SELECT code FROM course WHERE teacher > 'm');
SELECT count(*) FILTER (WHERE score >= 90), count(*) FROM mark;
ROLLBACK TO trial;
RELEASE trial;
REPLACE INTO mark SELECT pupil, course, 3, max(score) FROM mark WHERE pupil % 4 = 0 GROUP BY pupil, course;
ALTER TABLE pupil ADD COLUMN honours INT;
UPDATE pupil SET honours = mean > 72 FROM report WHERE report.pupil = id;
DELETE FROM pupil WHERE year = 12 OR name LIKE 'q%';
ANALYZE;
SELECT teacher, count(*) FROM course JOIN mark ON course = code JOIN pupil ON id = pupil WHERE honours GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 4;
SELECT count(*) FROM mark AS a JOIN mark AS b USING (pupil, course) WHERE b.term = a.term + 1 AND b.score < a.score;
