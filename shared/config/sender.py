"""What a source says about its sender: how requests are proved, read and answered."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints, model_validator

from hooklake.shared.config.auth import PLACES, Auth
from hooklake.shared.config.terms import (
    Term,
    choice_of,
    parse_choice,
    parse_field_path,
    template_of,
    terms_of,
)
from hooklake.shared.config.values import Secret, Secrets, Section, Size, default, listed
from hooklake.shared.jsonpath import Pattern, covers, parse_pattern

CREDENTIAL_HEADER = re.compile(
    r"authorization|cookie|signature|hmac|secret|password|assertion|jwt"
    r"|(api|access|sas)[-_]?key|(?<!idempotency-)token"
)


def _path_to_one(text: str) -> str:
    parse_field_path(text)
    return text


def _path_to_many(text: str) -> str:
    if not any(isinstance(step, str) for step in parse_pattern(text)):
        raise ValueError(f"{text} must name a field, as $.token does")
    return text


def _path_to_items(text: str) -> str:
    pattern = parse_pattern(text)
    if pattern[-1:] != (...,) or not all(step is ... or isinstance(step, str) for step in pattern):
        raise ValueError(f"{text} must lead by names to the items of a list, as $.lines[*] does")
    return text


Listed = BeforeValidator(listed)
Method = Literal["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"]
Patterns = Annotated[tuple[Annotated[str, AfterValidator(_path_to_many)], ...], Listed]
HeaderPattern = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9_.-]+\*?$", to_lower=True)]
Place = Annotated[str, choice_of(*PLACES)]
Part = Annotated[str, choice_of("$", "header", "batch")]
IdPart = Annotated[str, choice_of("$", "header", "batch", "content", "time", "unique")]
ReplyText = Annotated[str, template_of(*PLACES, "now_ms", "signature", "prefix")]


class ReplySettings(Section):
    body: ReplyText = ""
    error_body: ReplyText | None = None
    content_type: str = "text/plain; charset=utf-8"
    headers: dict[str, ReplyText] = default({})


class Handshake(Section):
    """A request that tests the endpoint. It is answered and not stored."""

    method: Method = "POST"
    when: dict[Place, str] = default({})
    authenticate: bool = True
    verify_token: Place | None = None
    sign: Place | None = None
    derive_key: str | None = Field(None, min_length=1)
    reply: ReplySettings = default({})

    @model_validator(mode="after")
    def _safe(self) -> Self:
        if self.sign and not (self.authenticate or self.derive_key):
            raise ValueError("this would sign forged events: remove `authenticate = false`")
        return self


class SenderSettings(Section):
    secret: Secrets = ()
    verify_token: Secrets = ()
    endpoint_id: str | None = Field(None, pattern=r"^[^.]+$")
    auth: Annotated[tuple[Auth, ...], Listed] = ()
    methods: Annotated[tuple[Method, ...], Listed] = Field(("POST",), min_length=1)
    handshakes: Annotated[tuple[Handshake, ...], Listed] = ()
    reply: ReplySettings | None = None
    max_body_bytes: Size = default("25MiB", alias="max_body")

    split: Annotated[str, AfterValidator(_path_to_one)] | None = None
    split_content_type: str | None = None
    explode: Annotated[tuple[Annotated[str, AfterValidator(_path_to_items)], ...], Listed] = ()
    id: Annotated[tuple[IdPart, ...], Listed] = ()
    type: Annotated[tuple[Part, ...], Listed] = ()
    key: Annotated[tuple[Part, ...], Listed] = ()
    time: Part | None = None
    content_ignores: Patterns = ()
    redact: Patterns = ()
    keep_headers: Annotated[
        tuple[HeaderPattern | Annotated[str, choice_of("batch")], ...], Listed
    ] = ()
    unquote_headers: bool = False

    @property
    def signs_url(self) -> bool:
        """Whether signatures cover the URL, so that `receiver.public_url` has to be right."""
        return any(auth.signs("url", "decoded_url") for auth in self.auth)

    @property
    def secret_in_url(self) -> str:
        """What follows the source's name in its URL, with SECRET standing for the secret."""
        if self.auth[0].type != "token":
            return ""
        place = self.auth[0].proof_terms[0]
        return {"path": "/SECRET", "query": f"?{place.name}=SECRET"}.get(place.kind, "")

    @property
    def event_terms(self) -> list[Term]:
        """All that id, type, key and time read."""
        parts = filter(None, [*self.id, *self.type, *self.key, self.time])
        return terms_of(*map(parse_choice, parts))

    @property
    def stored_terms(self) -> list[Term]:
        """The terms whose values must be stored with each event."""
        return self.event_terms

    @property
    def kept_terms(self) -> list[Term]:
        """The headers and `batch:` values that an event keeps. A header's name may end in `*`."""
        named = [
            parse_choice(name)[0] if ":" in name else Term("header", name)
            for name in self.keep_headers
        ]
        return [term for term in named + self.stored_terms if term.kind in ("header", "batch")]

    @property
    def redacted(self) -> list[Pattern]:
        """The paths of `redact`, and those at which an event holds its own proof."""
        proofs = [term for auth in self.auth for term in auth.proof_terms]
        patterns = [*map(parse_pattern, self.redact), *(t.path for t in proofs if t.kind == "$")]
        if "GET" in self.methods:
            patterns += [(term.name,) for term in proofs if term.kind == "query"]
        return patterns

    def with_secrets_read(self) -> Self:
        """A copy that holds its secrets, and so stays the same if their files change."""
        places = {"secret": self.secret, "verify_token": self.verify_token}
        return self.model_copy(
            update={
                key: tuple(Secret(value=secret.reveal()) for secret in secrets)
                for key, secrets in places.items()
            }
        )

    def is_credential(self, header: str) -> bool:
        proofs = (term.key for auth in self.auth for term in auth.proof_terms)
        return header in proofs or bool(CREDENTIAL_HEADER.search(header))

    @classmethod
    def sender_over(cls, preset: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
        """The settings in which a source adds to its preset instead of replacing it."""
        merged: dict[str, Any] = {
            key: [*preset[key], *listed(given[key])]
            for key in ("redact", "keep_headers")
            if key in preset and key in given
        }
        if isinstance(auth := given.get("auth"), dict) and "type" not in auth:
            merged["auth"] = [scheme | auth for scheme in listed(preset["auth"])]
        return merged

    @model_validator(mode="after")
    def _authenticated(self) -> Self:
        if not self.auth:
            raise ValueError(
                'say how requests are proved, with a preset or auth = { type = "hmac", header = '
                '"X-Signature" }; to take requests from anyone, write auth = { type = "none" }'
            )
        if len(self.auth) > 1 and any(auth.type == "none" for auth in self.auth):
            raise ValueError('auth of type "none" lets everyone in: remove it or the others')
        return self

    @model_validator(mode="after")
    def _stores_no_secret(self) -> Self:
        for term in self.stored_terms:
            if term.kind == "header" and self.is_credential(term.key):
                raise ValueError(f"the header {term.name} is a credential, and is never stored")
        for term in terms_of(*map(parse_choice, self.id)):
            if term.kind == "$" and covers(self.redacted, term.path):
                raise ValueError(f"the id {term.name} is redacted: take the id from another field")
        return self
