"""The payloads that cost the most to compact for their size. Each has an `id` and a field `a`."""

LARGE = 24 * 2**20
PINS = {
    "as_json": {"path": "$.a", "type": "json"},
    "strings": {"path": "$.a", "type": "array(varchar)"},
    "integers": {"path": "$.a", "type": "array(bigint)"},
    "inside": {"path": "$.a.none", "type": "bigint"},
}


def repeated(item, size):
    return b",".join([item] * (size // (len(item) + 1)))


def numbered(pattern, size):
    return b",".join(
        pattern % number for number in range(size // len(pattern % (size // 8) + b","))
    )


VALUES = {
    "nested lists": lambda size: b"[%b]" % repeated(b"[[[[]]]]", size),
    "empty objects": lambda size: b"[%b]" % repeated(b"{}", size),
    "one exponent": lambda size: b"[%b]" % repeated(b"1e9", size),
    "many exponents": lambda size: b"[%b]" % numbered(b"%de9", size),
    "zeros": lambda size: b"[%b]" % repeated(b"0", size),
    "short strings": lambda size: b"[%b]" % repeated(b'"ab"', size),
    "one key": lambda size: b"{%b}" % repeated(b'"":0', size),
    "many keys": lambda size: b"{%b}" % numbered(b'"k%x":0', size),
    "quotes and an emoji": lambda size: b'["%b",1]' % ("😀".encode() + b'\\"' * (size // 2)),
    "emoji": lambda size: b'["%b",1]' % ("😀a".encode() * (size // 5)),
}


def payload(name, size=LARGE, event_id="large"):
    """The repeated key keeps the fast decoder from being used."""
    return b'{"id":"%b","n":1,"n":2,"a":%b,"z":3}' % (event_id.encode(), VALUES[name](size))
