-- Notes as JSON: paths, indexes on expressions, and text cut into words.
CREATE TABLE note(body TEXT, author TEXT AS (body ->> '$.author') STORED);
CREATE INDEX note_by_stars ON note(json_extract(body, '$.stars'), lower(author));
WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 450)
INSERT INTO note SELECT json_object('author', 'Writer ' || char(65 + i % 19), 'stars', i * 7 % 6, 'tags', json_array('t' || (i % 11), 't' || (i % 17)),
  'text', substr('one must first "read" what was written down before one may write about what one has read', i % 23 + 1, 30 + i % 31)) FROM n;
SELECT tag.value, count(*) FROM note, json_each(body, '$.tags') AS tag GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 3;
CREATE TABLE word(text TEXT, note INT);
WITH RECURSIVE cut(note, word, rest) AS (
  SELECT rowid, '', (body ->> '$.text') || ' ' FROM note
  UNION ALL SELECT note, trim(substr(rest, 1, instr(rest, ' ')), ' "'), substr(rest, instr(rest, ' ') + 1) FROM cut WHERE rest <> '')
INSERT INTO word SELECT word, note FROM cut WHERE length(word) > 1;
SELECT text, count(DISTINCT note) FROM word WHERE text NOT GLOB '[a-e]*' GROUP BY text ORDER BY 2 DESC, 1 LIMIT 3;
UPDATE note SET body = json_set(json_remove(body, '$.tags[0]'), '$.quoted', quote(upper(author))) WHERE json_extract(body, '$.stars') >= 3;
SELECT author, length(json_group_array(json(body))) FROM note GROUP BY author LIMIT 3;
SELECT type, count(*) FROM note, json_tree(body) GROUP BY type;
