"""Signs requests as a source's sender would, from the same settings that verify them."""

import json
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from hashlib import sha256
from urllib.parse import quote, quote_plus, urlencode, urlsplit
from uuid import uuid4

from multidict import CIMultiDict

from hooklake.receiver.sender import Sender
from hooklake.receiver.sender.delivery import Delivery, Reading, lookup
from hooklake.receiver.sender.forms import FORM
from hooklake.receiver.sender.messages import Request
from hooklake.receiver.sender.schemes import Scheme, Signature, Token
from hooklake.shared.config import Source
from hooklake.shared.config.auth import PLACES
from hooklake.shared.config.terms import Choice, Term, parse_choice, terms_of
from hooklake.shared.errors import InputError, Unreadable
from hooklake.shared.event import TEST_EVENT_START
from hooklake.shared.jsonpath import JsonPath, Pattern, parse_path
from hooklake.shared.payload.document import checked, is_json
from hooklake.shared.payload.reader import POSITION
from hooklake.shared.payload.spans import find_spans, nest, put, splice

_CONTROL = re.compile(r"[\x00-\x1f\x7f]")  # HTTP allows none of these in a header.
# An editor may have put a byte order mark before the form, and a line break after it.
_FORM = re.compile(rb'(?:\xef\xbb\xbf)?([^\s={["<][^\s=]*=[^\r\n]*)[\r\n]*')


def sign(
    sender: Sender,
    url: str,
    body: bytes,
    *,
    now: float,
    headers: Mapping[str, str] | None = None,
    private_key: str | None = None,
) -> Request:
    """A request as the sender would make it. The proof may change the URL or the body."""
    builder = _RequestBuilder(sender.source, url, body, CIMultiDict(headers or {}))
    builder.describe(now)
    if scheme := _scheme(sender, private_key):
        builder.prove(scheme, now, private_key)
    return builder.request()


def sends_its_secret(sender: Sender, private_key: str | None) -> bool:
    return isinstance(_scheme(sender, private_key), Token)


def _scheme(sender: Sender, private_key: str | None) -> Scheme | None:
    fitting = [s for s in sender.schemes if s.auth.is_asymmetric == bool(private_key)]
    return next(iter(fitting + sender.schemes), None)


def sample_body(source: Source) -> bytes:
    """A body with one made-up event, which has a value wherever the source looks for one."""
    event = f'{TEST_EVENT_START}, "nonce": "{uuid4().hex}"}}'.encode()
    for choice, value in _made_up(source, time.time()):
        if term := next((term for term in choice if term.kind == "$" and term.path), None):
            event = put(event, term.path, json.dumps(value).encode())
    return in_envelope(source, event)


def in_envelope(source: Source, payload: bytes, kept: Mapping[str, str] = {}) -> bytes:
    """A body that the source splits into this one event, with the values kept from its batch."""
    if not source.split or source.split_content_type:
        return payload
    body = nest((*parse_path(source.split), 0), payload)
    for term in source.event_terms if source.split != "$" else ():
        if term.kind == "batch" and (value := kept.get(term.key)):
            is_id = term in terms_of(*map(parse_choice, source.id))
            body = put(
                body, term.path, json.dumps(_numbered(value, kept) if is_id else value).encode()
            )
    return body


def _numbered(request_id: str, kept: Mapping[str, str]) -> str:
    """Sent alone, the events of one batch would otherwise all have the same id."""
    position = kept.get(POSITION, "0")
    return request_id if position == "0" else f"{request_id}-{position}"


@dataclass
class _RequestBuilder:
    source: Source
    url: str
    body: bytes
    headers: CIMultiDict[str]
    path_token: str = ""

    def request(self) -> Request:
        method = "POST" if "POST" in self.source.methods else self.source.methods[0]
        query = urlsplit(self.url).query
        return Request(method, self.url, self.path_token, query, self.headers, self.body)

    def describe(self, now: float) -> None:
        """Add the headers that id, type, key and time read, unless they have their values."""
        if "Content-Type" not in self.headers and (form := _FORM.fullmatch(self.body)):
            self.body, self.headers["Content-Type"] = form[1], FORM
        self.headers.setdefault("Content-Type", "application/json")
        for term in terms_of(*map(parse_choice, self.source.id)):
            if term.kind == "header" and term.name in self.headers:
                self.headers[term.name] = _numbered(self.headers[term.name], self.headers)
        for name, text in list(self.headers.items()):
            if ":" in name:
                del self.headers[name]
            elif self.source.unquote_headers and name.lower() != "content-type":
                self.headers[name] = quote(text, safe="!#$&'()*+,/:;<=>?@[]")
            else:
                self.headers[name] = _CONTROL.sub(lambda match: quote(match[0]), text)
        first = (*parse_path(self.source.split), 0) if self.source.split else ()
        for choice, value in _made_up(self.source, now):
            places = [term for term in choice if term.kind in PLACES]
            places += [t._replace(path=(*first, *t.path)) for t in places if t.kind == "$"]
            if choice[0].kind == "header" and not self._find(tuple(places)):
                self.headers[choice[0].name] = str(value)

    def prove(self, scheme: Scheme, now: float, private_key: str | None) -> None:
        if isinstance(scheme, Signature):
            self._sign(scheme, now, private_key)
        elif isinstance(scheme, Token):
            each = (*scheme.splitter.path, ...) if scheme.splitter else ()
            self._put(scheme.places, scheme.auth.prefix + scheme.tokens[0], each)

    def _sign(self, scheme: Signature, now: float, private_key: str | None) -> None:
        auth, items, stamp = scheme.auth, [], ""
        if places := scheme.stamp_places:
            stamp = _stamps(now)[auth.timestamp_format]
            if places[0].kind == "item":
                items.append(places[0].name + stamp)
            elif places[0].kind == "header" and (given := self._find(places)):
                stamp = given
            else:
                self._put(places, stamp)
        for choice in auth.signed_choices:
            if choice[0].kind == "$" or (choice[0].kind in PLACES and not self._find(choice)):
                self._put(choice, str(uuid4()))
        if auth.body_hash and not self.headers["Content-Type"].startswith(FORM):
            self._put((Term("query", auth.body_hash),), sha256(self.body).hexdigest())
        message = scheme.text(self._delivery(), stamp, self.url)
        items.append(auth.prefix + scheme.encode(scheme.keys[0].sign(message, private_key)))
        self._put(scheme.places, (auth.separator or "").join(items))

    def _delivery(self) -> Delivery:
        return Delivery(self.request(), Reading(max(len(self.body), self.source.max_body_bytes)))

    def _find(self, choice: Choice) -> str | None:
        return lookup(choice)(self._delivery())

    def _put(self, choice: Choice, value: str, within: Pattern = ()) -> None:
        term, url = choice[0], urlsplit(self.url)
        if term.kind == "header":
            self.headers[term.name] = value
        elif term.kind == "query":
            query = "&".join(filter(None, [url.query, urlencode({term.name: value})]))
            self.url = url._replace(query=query).geturl()
        elif term.kind == "path":
            self.path_token = quote(value, safe="")
            self.url = url._replace(path=f"{url.path.rstrip('/')}/{self.path_token}").geturl()
        elif self.headers["Content-Type"].startswith(FORM) and not is_json(self.body):
            self._put_in_form(min((each.path for each in choice), key=len), value)
        else:
            try:
                checked(self.body)
            except Unreadable as error:
                raise InputError(f"this sender's proof goes inside JSON, and {error}") from None
            for start, end in reversed([*find_spans(self.body, [within])]):
                if not self.body.startswith((b"{", b"["), start):
                    raise InputError("this sender's proof goes inside a JSON object: send one")
                event = put(self.body[start:end], term.path, json.dumps(value).encode())
                self.body = splice(self.body, [(start, end)], event)

    def _put_in_form(self, path: JsonPath, value: str) -> None:
        name = quote_plus(str(path[0]) + "".join(f"[{step}]" for step in path[1:]))
        others = [
            each for each in self.body.split(b"&") if not each.startswith(f"{name}=".encode())
        ]
        self.body = b"&".join([*others, f"{name}={quote_plus(value)}".encode()])


def _stamps(now: float) -> dict[str, str]:
    return {
        "seconds": str(int(now)),
        "milliseconds": str(int(now * 1000)),
        "iso": datetime.fromtimestamp(now, UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
    }


def _made_up(source: Source, now: float) -> list[tuple[Choice, object]]:
    values: list[tuple[str | None, object]] = [
        *((part, "1") for part in source.key),
        *((part, "test") for part in source.type),
        *((part, str(uuid4())) for part in source.id),
        (source.time, _stamps(now)["iso"]),
    ]
    return [(parse_choice(part), value) for part, value in values if part]
