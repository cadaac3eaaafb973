"""Seeded requests up to the limits, from odd keys, shapes, batches, headers and encodings."""

import gzip
import json
import random
from compression import zstd
from typing import NamedTuple
from urllib.parse import quote_plus

from hooklake.shared.payload.limits import MAX_COPIED_BYTES, MAX_EVENTS
from tests.support import costly

SOURCE = {
    "split": "$",
    "id": None,
    "time": "$.at",
    "redact": ["$..pin", "$.a.*.code"],
    "keep_headers": ["x-kept-*", "X-Case"],
    "columns": {"moment": {"path": "$.at", "type": "timestamp"}},
}
KEYS = [
    *(
        "a",
        "A",
        "n",
        "at",
        "pin",
        "code",
        "key",
        "dt",
        "f1",
        "select",
        "0",
        "00",
        "",
        " ",
        "*",
        "$",
    ),
    *(
        "event_\u0131d",
        "\u017fku",
        "sku",
        "\u0130",
        "a.b",
        "a__b",
        "a-b",
        "a]",
        '"',
        "'",
        "\\",
        "--",
    ),
    *("é", "😀", "\n", "\ud83d", "k" * 100, "k" * 5000),
]
SCALARS = [
    *("null", "true", "0", "-7", "2.5", "1.10", "1e9", "1e999", "36893488147419103233"),
    *("1777473480", '"20260429143800"', '"Wed, 29 Apr 2026 14:38:00 +0000"', '"2026-02-30"'),
    *('""', '"n/a"', '"\\ud83d"', '"\\u0000\\/\\"\\\\"', '"é😀"', "[]", "{}"),
]
COMPRESSORS = {"gzip": lambda body: gzip.compress(body, 1), "zstd": zstd.compress}


class Sent(NamedTuple):
    body: bytes
    headers: dict
    events: int


class Requests:
    def __init__(self, seed):
        self.random = random.Random(seed)

    def small(self):
        shape = self.random.choice([self._single, self._batch, self._lines, self._form, self._junk])
        return self._encoded(*shape())

    def at_a_limit(self):
        shape = self.random.choice([self._dense, self._vast_batch, self._many_headers, self._deep])
        return self._encoded(*shape())

    def _value(self, depth):
        pick = self.random
        kind, width = pick.random() if depth else 0, range(pick.randint(1, 3))
        if kind < 0.6:
            return pick.choice(SCALARS)
        if kind < 0.75:
            return f"[{', '.join(self._value(depth - 1) for _ in width)}]"
        return self._object(depth - 1)

    def _object(self, depth=2):
        keys = self.random.choices(KEYS, k=self.random.randint(1, 5))
        return "{" + ",".join(f"{json.dumps(key)}:{self._value(depth)}" for key in keys) + "}"

    def _single(self):
        return self._object(), "application/json", 1

    def _batch(self):
        events = [self._object() for _ in range(self.random.randint(0, 20))]
        return f"[{','.join(events)}]", "application/json", len(events)

    def _lines(self):
        lines = [self._object()[: self.random.choice([None, None, -1])] for _ in range(5)]
        return "\r\n".join(lines), "application/x-ndjson", len(lines)

    def _form(self):
        names = [key.replace("\ud83d", "?") for key in self.random.choices(KEYS, k=4)]
        fields = [(name, self._value(1)) for name in names]
        if self.random.random() < 0.5:
            text = "&".join(f"{quote_plus(name)}={quote_plus(value)}" for name, value in fields)
            return text.encode(), "application/x-www-form-urlencoded", 1
        part = '--b\r\nContent-Disposition: form-data; name="{}"{}\r\n\r\n{}\r\n'.format
        files = self.random.choices(["", '; filename="f"'], [9, 1], k=len(fields))
        parts = (part(quote_plus(n), f, v) for (n, v), f in zip(fields, files, strict=True))
        return f"{''.join(parts)}--b--".encode(), "multipart/form-data; boundary=b", 1

    def _junk(self):
        return b"<?" + self.random.randbytes(self.random.choice([9, 70_000])), "image/png", 1

    def _dense(self):
        size = self.random.choice([2**20, 2**22, costly.LARGE])
        return costly.payload(self.random.choice([*costly.VALUES]), size), "application/json", 1

    def _vast_batch(self):
        count = MAX_EVENTS + self.random.randint(0, 1)
        body = b"[%b]" % b",".join(self.random.choices([b"{}", b"0", b'{"n":1}'], k=count))
        return body, "application/json", count if count <= MAX_EVENTS else 1, {}

    def _many_headers(self):
        headers = {f"x-kept-{number}": '\\"' * 500 for number in range(self.random.randint(5, 99))}
        fits = self.random.random() < 0.5
        count = int(MAX_COPIED_BYTES / len(json.dumps(headers)) * (0.95 if fits else 1.05))
        return json.dumps([{}] * count).encode(), "application/json", count if fits else 1, headers

    def _deep(self):
        depth = self.random.choice([511, 512, 5000])
        return b'{"a":%b}' % (b"[" * depth + b"]" * depth), "application/json", 1

    def _encoded(self, body, content_type, events, headers=None):
        pick = self.random
        if headers is None:
            headers = {
                f"x-kept-{n}": pick.choice(["", "é", "x" * 3000]) for n in range(pick.randint(0, 2))
            }
        if isinstance(body, str):
            charset = pick.choice(["utf-8", "utf-8", "utf-16", "gb18030"])
            body, content_type = body.encode(charset), f"{content_type}; charset={charset}"
        if encoding := pick.choice([None, None, *COMPRESSORS]):
            body, headers = COMPRESSORS[encoding](body), headers | {"Content-Encoding": encoding}
        return Sent(body, headers | {"Content-Type": content_type}, events)
