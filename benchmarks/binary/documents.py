"""Documents of six unlike shapes, as JSON and as XML, for the subjects that parse them."""

import json
from random import Random
from xml.sax.saxutils import escape, quoteattr


def _word(random):
    return "".join(random.choices(["ka", "lo", "mi", "ren", "tu", "sha", "en"], k=random.randint(1, 4)))


def _order(random):
    lines = [
        {"title": _word(random), "count": random.randint(1, 9), "price": random.randint(1, 9999) / 100}
        for _ in range(random.randint(1, 6))
    ]
    return {"id": random.randrange(10**6), "buyer": _word(random), "paid": random.random() < 0.7, "line": lines}


def _event(random):
    return {
        "at": 1600000000 + random.randrange(10**8),
        "level": random.choice(["info", "info", "warning", "error"]),
        "message": [f'"{_word(random)}" took {random.random():.3f} s' for _ in range(3)],
        "request": {"path": f"/{_word(random)}/{_word(random)}", "status": random.choice([200, 404]), "user": None},
    }


def _package(random):
    return {
        "name": _word(random),
        "version": [random.randrange(30) for _ in range(3)],
        "needs": {_word(random): f">={random.randrange(9)}.0" for _ in range(random.randrange(12))},
        "summary": " ".join(_word(random) for _ in range(8)),
    }


def _outline(random):
    points = [{"x": random.uniform(-180, 180), "y": random.gauss(0, 30)} for _ in range(random.randint(4, 20))]
    return {"height": [random.randint(-400, 8000) for _ in points], "point": points}


def _article(random):
    marks = [" ", " ", " ", " ", ", ", ".\n", " & ", " <", "é ", "ß", " \N{EM DASH} ", "語"]
    return {"text": ["".join(_word(random) + random.choice(marks) for _ in range(40)) for _ in range(3)]}


def _syntax(random, depth=7):
    if not depth or random.random() < 0.25:
        return {"name": random.choice("xyz")}
    return {"op": random.choice("+-*"), "term": [_syntax(random, depth - 1) for _ in range(random.randint(1, 2))]}


# The maker of one record, and XPath queries for a document of them.
SHAPES = {
    "orders": (
        _order,
        ["//record[@paid='True'][count(line) > 3]", "//line[@count * @price > 500]/@title", "/all/*[last()]/line[1]"],
    ),
    "events": (
        _event,
        ["/all/record[@level!='info' and request/@status=404]", "//message[contains(., 'sha')]", "//request/.."],
    ),
    "packages": (
        _package,
        ["//needs/@*[starts-with(name(), 'ka')]", "//record[version[1] < 5] | //needs[not(@*)]", "//@summary"],
    ),
    "outlines": (
        _outline,
        ["/all/record[sum(height) div count(height) > 4500]", "//point[floor(@y) mod 7 = 0]/preceding-sibling::*[1]"],
    ),
    "articles": (
        _article,
        ["//text[string-length(normalize-space()) > 290]", "//text()[substring(translate(., 'kl', 'lk'), 1, 1) = 'k']"],
    ),
    "syntax": (
        _syntax,
        ["//term[@name='x']/ancestor::term[@op='*'][1]", "//record[descendant::*[@op = ../@op]]", "//term[2]/@op"],
    ),
}


def _element(tag, value):
    if isinstance(value, list):
        return "".join(_element(tag, item) for item in value)
    if not isinstance(value, dict):
        return f"<{tag}>{escape(str(value))}</{tag}>\n"
    nested = {key: item for key, item in value.items() if isinstance(item, list | dict)}
    attributes = "".join(f" {key}={quoteattr(str(item))}" for key, item in value.items() if key not in nested)
    return f"<{tag}{attributes}>{''.join(_element(key, item) for key, item in nested.items())}</{tag}>\n"


def _records(shape, count):
    random = Random(shape)
    return [SHAPES[shape][0](random) for _ in range(count)]


def json_lines(shape, count):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in _records(shape, count))


def xml(shape, count):
    return _element("all", {"record": _records(shape, count)})
