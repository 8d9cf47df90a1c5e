"""Other modules than in training, and a small simulation with classes and generators."""

import configparser
import dataclasses
import email
import heapq
import html.parser
import io
import ipaddress
import shlex
import statistics
import string
import tokenize
import tomllib
import urllib.parse
from pathlib import Path


@dataclasses.dataclass(order=True)
class Event:
    time: float
    kind: str = dataclasses.field(compare=False)


class Links(html.parser.HTMLParser):
    count = 0

    def handle_starttag(self, tag, attrs):
        self.count += sum(len(urllib.parse.parse_qs(urllib.parse.urlsplit(value).query)) for _, value in attrs)


def waits(count):
    events, free_at = [Event(n * 7919 % count / 3, "arrive") for n in range(count)], 0.0
    heapq.heapify(events)
    while events:
        event = heapq.heappop(events)
        if event.kind == "arrive":
            free_at = max(free_at, event.time) + 0.3 + event.time % 0.07
            heapq.heappush(events, Event(free_at, "leave"))
            yield free_at - event.time


links = Links()
links.feed("".join(f'<p><a href="/x/{n}?a={n}&amp;b=%20{n % 9}">link {n}</a></p>' for n in range(7000)))
table = "".join(f'[part{n}]\nname = "item {n}"\nsize = {n * 3}\nratio = {n / 7}\n' for n in range(3000))
settings = configparser.ConfigParser()
settings.read_string(table)
tokens = sum(1 for _ in tokenize.generate_tokens(io.StringIO(Path(statistics.__file__).read_text() * 6).readline))
message = "From: a@example.org\nSubject: Hello\nContent-Type: text/plain\n\n" + string.printable
sizes = [len(email.message_from_string(message).as_string()) for _ in range(700)]
private = sum(ipaddress.ip_address(f"{n % 250}.{n % 199}.1.{n % 7}").is_private for n in range(12000))
print(links.count, len(tomllib.loads(table)), len(settings), tokens, sum(sizes), private, len(shlex.split(table)))
print(round(statistics.pstdev(waits(16000)), 6))
