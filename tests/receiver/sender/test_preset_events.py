"""What each preset makes of bodies in its sender's shape: ids, retries, secrets, times and keys."""

import json
from datetime import datetime
from urllib.parse import urlencode

import pytest

from hooklake.shared.jsonpath import parse_path
from hooklake.shared.payload.spans import nest
from tests.receiver.sender.support import FORM, NOW, events, sender, signed

MOMENT = datetime.fromisoformat("2026-04-29 14:38:00")
SECONDS = 1777473480


def read(preset, document, now=NOW):
    by = sender(preset)
    return by.receive(signed(by, json.dumps(document).encode(), now=now), now)


def read_form(preset, fields, now=NOW):
    by = sender(preset)
    return by.receive(signed(by, urlencode(fields).encode(), FORM, now=now), now)


def distinct(*batches):
    return len({event.event_id for batch in batches for event in batch})


def test_event_grid_events_that_share_an_id_are_distinct_and_their_retries_are_not():
    batch = [
        {"id": "1", "eventTime": f"2026-04-29T14:38:0{second}.1234567Z", "data": {"n": n}}
        for second, n in [(0, 1), (1, 1), (1, 2)]
    ]
    assert distinct(read("event-grid", batch), read("event-grid", batch[1:])) == 3


def test_a_mailgun_id_may_come_again_on_another_day_and_a_retry_has_a_new_proof():
    today, tomorrow = (
        {"event-data": {"id": "a", "timestamp": SECONDS + later + 0.25}} for later in (0, 36000)
    )
    assert distinct(read("mailgun", today), read("mailgun", today, NOW + 600)) == 1
    assert distinct(read("mailgun", today), read("mailgun", tomorrow)) == 2


def test_mailguns_inbound_mail_is_recognised_when_it_is_retried():
    mail = {"recipient": "a@example.com", "Message-Id": "<1@example.com>", "body-plain": "Hi"}
    assert distinct(read_form("mailgun", mail), read_form("mailgun", mail, NOW + 600)) == 1
    others = mail | {"recipient": "b@example.com"}, mail | {"body-plain": "Bye"}
    assert distinct(*(read_form("mailgun", each) for each in (mail, *others))) == 3


def test_a_mailchimp_retry_is_recognised_for_as_long_as_it_may_come():
    first = {"type": "subscribe", "fired_at": "2026-04-29 14:38:00", "data[id]": "8a"}
    again = first | {"fired_at": "2026-04-29 14:39:00"}
    assert distinct(*(read_form("mailchimp", each) for each in (first, first, again))) == 2
    assert sender("mailchimp").source.dedup_horizon.total_seconds() > 75 * 60


def whatsapp(**lists):
    change = {"field": "messages", "value": {"metadata": {"phone_number_id": "9"}, **lists}}
    return {"object": "whatsapp_business_account", "entry": [{"id": "1", "changes": [change]}]}


@pytest.mark.parametrize("name", ["statuses", "messages", "calls", "message_echoes"])
def test_each_whatsapp_item_is_a_row_with_its_own_time_however_it_is_batched(name):
    items = [{"id": "wamid.1", "status": "sent", "timestamp": str(SECONDS + n)} for n in (0, 1)]
    together = read("meta", whatsapp(**{name: items}))
    assert [(each.event_time - MOMENT).seconds for each in together] == [0, 1]
    assert [json.loads(each.payload) for each in together] == [
        whatsapp(**{name: [item]})["entry"][0] for item in items
    ]
    assert distinct(together, read("meta", whatsapp(**{name: items[1:]}))) == 2


@pytest.mark.parametrize(
    ("items", "rows"),
    [
        ({"messaging": [{"timestamp": SECONDS * 1000, "message": {"mid": "m"}}]}, 1),
        ({"changes": [{"field": "feed", "value": {"created_time": SECONDS}}]}, 1),
        ({"changes": [{"field": "name", "value": "Ann"}]}, 2),
    ],
)
def test_a_meta_entry_with_a_new_time_is_a_retry_only_if_its_item_has_its_own(items, rows):
    entries = [{"id": "1", "time": SECONDS + later, **items} for later in (0, 60)]
    found = read("meta", {"object": "page", "entry": entries})
    assert (distinct(found), found[0].event_time) == (rows, MOMENT)


@pytest.mark.parametrize(
    ("preset", "path"),
    [
        ("event-grid", "$.data.incomingCallContext"),
        ("github", "$.alert.secret"),
        ("gitlab", "$.object_attributes.variables[1].value"),
        ("meta", "$.entry[0].changes[0].value.calls[0].session.sdp"),
        ("paddle", "$.data.key"),
        ("shopify", "$.order_status_url"),
        ("slack", "$.event.inputs.interactivity.interactor.secret"),
        ("slack", "$.interactor.secret"),
        ("slack", '$.function_data.inputs["interactivity.interactor.secret"]'),
        ("square", "$.data.object.gift_card.gan"),
        ("stripe", "$.data.object.source.client_secret"),
        ("stripe", "$.data.object.last_payment_error.payment_intent.client_secret"),
        ("zoom", "$.payload.old_object.password"),
        ("zoom", "$.payload.object.join_url"),
    ],
)
def test_a_secret_in_the_body_is_not_stored(preset, path):
    (event,) = events(nest(parse_path(path), b'"hunter2"'), preset=preset)
    assert "hunter2" not in event.payload
    assert "[redacted]" in event.payload


@pytest.mark.parametrize(
    ("body", "key"),
    [
        ({"id": 1, "customer": None, "token": "t"}, "1"),
        ({"token": "t", "customer": {"id": 2}}, "t"),
        ({"inventory_item_id": 3, "location_id": 4}, "3"),
        ({"id": None, "product_id": 5}, "5"),
        (
            {"fulfillment_order": {"id": "gid://shopify/FulfillmentOrder/6"}},
            "gid://shopify/FulfillmentOrder/6",
        ),
        ({"order_edit": {"id": 7, "order_id": 8}}, "8"),
        ({"shop_id": 9, "customer": {"id": 10}}, "10"),
    ],
)
def test_a_shopify_event_has_the_key_of_its_subject(body, key):
    assert [event.key for event in read("shopify", body)] == [key]


def test_twilio_and_gitlab_events_have_their_senders_time():
    found = read_form("twilio", {"Timestamp": "Wed, 29 Apr 2026 14:38:00 +0000"})
    found += read("gitlab", {"object_attributes": {"updated_at": "2026-04-29 14:38:00 UTC"}})
    found += read("gitlab", {"status_changed_at": "2026-04-29 16:38:00 +0200"})
    assert [(event.event_time, event.problem) for event in found] == [(MOMENT, None)] * 3
