-- A shop: loading, joins, grouping, text search, triggers and changes.
CREATE TABLE customer(id INTEGER PRIMARY KEY, name TEXT UNIQUE, city TEXT, balance REAL);
CREATE TABLE product(id INTEGER PRIMARY KEY, title TEXT, price REAL, kind INT);
CREATE TABLE sale(id INTEGER PRIMARY KEY, customer INT, product INT, amount INT, day TEXT);
CREATE TABLE audit(customer INT, change REAL);
CREATE TRIGGER watch AFTER UPDATE ON customer BEGIN INSERT INTO audit VALUES (new.id, new.balance - old.balance); END;
WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 15000)
INSERT INTO customer SELECT i, printf('customer %x', i * 7919), 'city' || (i * 31 % 211), i % 977 * 1.5 FROM n;
WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 4000)
INSERT INTO product SELECT i, hex(i * 104729) || ' item', i % 300 / 7.0, i % 40 FROM n;
CREATE INDEX sale_by_customer ON sale(customer, day);
WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 90000)
INSERT INTO sale SELECT i, i * 7877 % 15000 + 1, i * 613 % 4000 + 1, i % 9 + 1, date('2020-01-01', '+' || (i % 900) || ' days') FROM n;
CREATE INDEX sale_by_product ON sale(product);
SELECT city, count(*), round(sum(amount * price), 2) AS total FROM sale JOIN customer ON customer.id = customer
  JOIN product ON product.id = product GROUP BY city ORDER BY total DESC LIMIT 5;
SELECT count(*) FROM customer WHERE name LIKE '%a1%' OR upper(city) GLOB '*Y1?';
SELECT kind, count(DISTINCT customer), max(day) FROM product LEFT JOIN sale ON product = product.id GROUP BY kind LIMIT 5;
SELECT sum(place) FROM (SELECT rank() OVER (PARTITION BY city ORDER BY balance) AS place FROM customer);
UPDATE customer SET balance = balance - (SELECT coalesce(sum(amount), 0) FROM sale WHERE customer = customer.id);
DELETE FROM sale WHERE amount IN (2, 5) AND substr(day, 6, 2) BETWEEN '03' AND '09';
SELECT count(*), total(change), avg(length(CAST(change AS TEXT))) FROM audit;
SELECT count(*) FROM (SELECT customer FROM sale WHERE amount > 7 EXCEPT SELECT id FROM customer WHERE balance < 100);
