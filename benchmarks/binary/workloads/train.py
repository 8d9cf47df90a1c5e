"""Everyday Python, through pure-Python parts of the standard library."""

import ast
import collections
import difflib
import fractions
import json
import pprint
import random
import re
import textwrap
from pathlib import Path

generator = random.Random(1)
source = Path(textwrap.__file__).read_text()
words = re.findall(r"\w+", source)
lines = source.splitlines()
total = len(list(difflib.ndiff(lines, [line.replace("self", "this") for line in lines])))
for width in range(30, 50):
    total += len(textwrap.fill(" ".join(words), width))
records = [
    {"id": n, "name": generator.choice(words), "score": generator.random(), "tags": words[n % 50 :][:3]}
    for n in range(6000)
]
total += len(pprint.pformat(json.loads(json.dumps(records, indent=1))))
for _ in range(12):
    total += len(ast.unparse(ast.parse(source)))
total += sum(fractions.Fraction(n, n % 17 + 1) for n in range(30000)).denominator
groups = collections.defaultdict(list)
for record in records * 10:
    groups[f"{record['name'].lower()}:{record['id'] % 3}"].append(record["score"] * 2.5)
print(total, sorted((len(scores), name) for name, scores in groups.items())[-3:])
