"""One set of spellings serves `time`, a pin on stored rows, and a pin on raw rows in Trino."""

import json
from datetime import datetime

import pyarrow as pa
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from hooklake.compactor.typed.scan import extract
from hooklake.shared.payload import times
from hooklake.shared.typed import Field
from tests.receiver.sender.support import events
from tests.support.typed import assert_trino_agrees

PIN = Field(1, "t", ("t",), "timestamp(6)", pinned=True)
SPELLINGS = {
    "2026-04-29 14:38:00": [
        *("20260429143800", 20260429143800, "202604291438", "20260429T143800Z", "20260429143800Z"),
        *("2026-04-29 14:38:00 UTC", "2026-04-29t14:38z", "2026/04/29 16:38:00 +0200"),
        *("2026-04-29 14:38:00 +0000 UTC", "2026-04-29T09:38:00-05", "2026-04-29T14:08:00-00:30"),
        *("Wed, 29 Apr 2026 14:38:00 +0000", "29 Apr 2026 14:38 GMT", "2026-04-30T04:38:00+14:00"),
        *(1777473480, "1777473480", "1.77747348E9", "Wed, 29 Apr 2026 07:38:00 -0700"),
    ],
    "2026-04-29 14:38:00.123": [
        *("2026-04-29T15:38:00.123+01:00", "2026-04-29 14:38:00,123", "20260429143800123"),
        *("2026-04-29T14:38:00.123000999Z", 1777473480.123, 1777473480123, "1777473480123000"),
        1777473480123000999,
    ],
    "2026-04-02 00:00:00": ["2026-04-02", "20260402", "Thu, 2 Apr 2026 00:00:00 GMT"],
    "1969-12-31 23:59:58.5": [-1.5],
    None: [
        *("soon", "20261329143800", "20260230143800", "12345678901234567", "9" * 40, "9e99"),
        *("2026-02-30", "2026-04-29T24:00:00Z", "04/29/2026", "2026-04-29 14:38:00 CET"),
        *("0001-01-01T00:00:00Z", "9999-12-31T23:00:00-05:00", "2026-04-29T14:38:00+14:30"),
    ],
}
CASES = [(written, meant) for meant, spellings in SPELLINGS.items() for written in spellings]


@pytest.mark.parametrize(("written", "meant"), CASES)
def test_time_and_a_pin_read_a_spelling_alike(written, meant):
    payload, meant = json.dumps({"t": written}), meant and datetime.fromisoformat(meant)
    (event,) = events(payload.encode(), time="$.t")
    assert (None if event.problem else event.event_time) == meant
    assert extract([PIN], pa.array([payload]))[PIN.stored].to_pylist() == [meant]


near_misses = st.one_of(
    st.from_regex(
        pattern, fullmatch=True, alphabet=st.characters(min_codepoint=32, max_codepoint=126)
    )
    for pattern in (
        times.NUMBER,
        "(19|20)[0-9]{2}0[1-9][0-2][0-9][0-2][0-9]{0,8}",
        r"[129]9[09]9[-/]?[01][012][-/]?[0-3][01]"
        r"([T ]?[0-2][0-4](:?[05][09]){0,2}([.,][0-9]{1,8})?)?"
        r"( ?[+-][01][0345](:?[03]0)?)?( ?(Z|UTC))?",
        rf"[0-3]?[0-9] ({times.MONTHS}) 20[0-9]{{2}} 1[0-9]:00 GMT",
    )
)


@settings(max_examples=2, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
@given(st.lists(near_misses, min_size=150, max_size=150))
def test_trino_reads_them_alike_too(trino, texts):
    written = [*texts, *(each for each, _ in CASES)]
    assert_trino_agrees(trino, [PIN], [json.dumps({"t": each}) for each in written])
