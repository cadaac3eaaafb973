"""Undoes a body's `Content-Encoding` and its charset."""

import zlib
from collections.abc import Callable
from compression import zstd
from encodings import normalize_encoding
from encodings.aliases import aliases
from functools import lru_cache, partial
from typing import Any

from multipart import parse_options_header

from hooklake.shared.errors import Unreadable

UTF_8 = "utf_8"
MAX_MEMBERS = 64

_gzip_or_zlib = partial(zlib.decompressobj, zlib.MAX_WBITS | 32)
_DECOMPRESSORS: dict[str, Callable[[], Any]] = {
    "gzip": _gzip_or_zlib,
    "x-gzip": _gzip_or_zlib,
    "deflate": _gzip_or_zlib,
    "zstd": zstd.ZstdDecompressor,
}
# Python has other codecs, such as punycode, which are no charsets and can take quadratic time.
_CHARSETS = aliases | {name: name for name in aliases.values()}


def inflate(body: bytes, encoding: str, most_bytes: int) -> bytes:
    """The content, or only its first `most_bytes` if it is longer."""
    if encoding in ("", "identity", "utf-8"):
        return body
    if encoding not in _DECOMPRESSORS:
        raise Unreadable("the Content-Encoding is not gzip, deflate or zstd")
    content = b""
    for _ in range(MAX_MEMBERS):
        member = _DECOMPRESSORS[encoding]()
        try:
            content += bytes(member.decompress(body, most_bytes - len(content)))
        except zlib.error, zstd.ZstdError:
            break
        if len(content) == most_bytes or (member.eof and not member.unused_data):
            return content
        if not (body := member.unused_data):
            break
    raise Unreadable(f"the {encoding} is damaged, or has over {MAX_MEMBERS} members")


@lru_cache(maxsize=32)
def parse_content_type(header: str) -> tuple[str, str | None]:
    """The media type, and the charset if one is declared."""
    media_type, options = parse_options_header(header)
    return media_type, codec_for(options["charset"]) if "charset" in options else None


def codec_for(charset: str) -> str:
    """UTF-8 stands for ASCII, which is a part of it, and for a name that is no charset."""
    codec = _CHARSETS.get(normalize_encoding(charset[:40]).lower(), UTF_8)
    return UTF_8 if codec == "ascii" else codec


def decode(content: bytes, codec: str) -> str:
    try:
        # Only what UTF-8 can hold is text, and UTF-7 can spell half of a surrogate pair.
        (text := content.decode(codec)).encode()
    except UnicodeError, LookupError:
        raise Unreadable(f"the body is not valid {codec.replace('_', '-').upper()}") from None
    return text
