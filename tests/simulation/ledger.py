"""What a simulated run has promised, and the check of an answer against that."""

import json
from collections import Counter


class Ledger:
    """An event is a pair of its id and its key. Of two events with one id, either may show."""

    def __init__(self):
        self.payloads = {}
        self.acknowledged, self.due = set(), set()
        self.may_go, self.erased = set(), set()
        self.excused = set()
        """The ids in a file that was damaged since the compactor's last pass."""
        self.views = {}
        """For each view's text: when it was last current, and what it owed and forbade then."""

    def owed(self):
        return {id for id, _ in self.due - self.may_go} - self.excused

    def excuse(self, ids):
        self.excused.update(ids)
        for _, owed, _ in self.views.values():
            owed.difference_update(ids)

    def faults_in(self, rows, owed, forbidden, objects):
        ids = Counter(row["event_id"] for row in rows)
        if missing := owed - ids.keys():
            yield f"{sorted(missing)} missing"
        if len(ids) < len(rows):
            yield f"{ids.most_common(1)} repeated"
        for row in rows:
            event = row["event_id"], row["key"]
            if event in forbidden or event not in self.payloads:
                yield f"{event} shown, though erased or never sent"
            elif row["body"]:
                if objects.get(row["body"]["uri"]) != self.payloads[event]:
                    yield f"the blob of {event} missing"
            elif row["payload"] != self.payloads[event]:
                yield f"the payload of {event} changed"
            elif row["compacted"] and any(name[1:].isdecimal() for name in row):
                typed = {value for name, value in row.items() if name[1:].isdecimal()}
                # A column that began with text holds a number as its text.
                if not typed & {n := json.loads(row["payload"])["n"], str(n)}:
                    yield f"a typed value of {event} missing"


def wrong_numbers_in(rows_of_kinds):
    for row in rows_of_kinds:
        sent = json.loads(row["payload"])["n"]
        if sent != "x" and row.get("n", sent) not in (sent, str(sent)):
            yield f"a kind's value of {row['event_id']} missing"
