"""The pages that show events, in a real browser."""

import json
from datetime import UTC, datetime

import pytest
from aiohttp import encode_basic_auth
from playwright.async_api import expect

from tests.support.pages import LINES, MARKUP, fact
from tests.support.servers import free_ports
from tests.support.world import eventually

pytestmark = [pytest.mark.slow, pytest.mark.real_time]

PASSWORD = "pass:wörd"
ODD_ID = f"../a b?c#d&e=%2F' OR 1=1 --{MARKUP}"
PATHS = "/sources/shop/events", "/sources/shop/event?id=a"


async def test_without_the_password_no_event_is_shown(local, page, look, tmp_path):
    receiver = await local.start_process("receiver")
    await local.send({"id": "a", "type": "private"}, url=receiver.url)

    async def statuses(password=None, service=receiver):
        headers = (
            {"Authorization": encode_basic_auth("anyone", password)} if password is not None else {}
        )
        found = set()
        for path in PATHS:
            async with local.session.get(service.admin_url + path, headers=headers) as reply:
                assert ("private" in await reply.text()) == (reply.status == 200)
                assert ("WWW-Authenticate" in reply.headers) == (reply.status == 401)
                found.add(reply.status)
        return found

    assert await statuses() == await statuses("") == {403}
    await page.goto(f"{receiver.admin_url}/sources/shop")
    assert "private" not in await page.content()
    await page.get_by_role("link", name="Find an event").click()
    await expect(page.locator("main")).to_contain_text("add admin_password = {")
    await look("off")

    (file := tmp_path / "password").write_text(PASSWORD + "\n")
    local.configure(receiver={"admin_password": {"file": str(file)}})
    receiver.path.write_text(local.path.read_text())

    async def is_asked_for():
        return await statuses() == {401}

    await eventually(is_asked_for)
    assert await statuses("") == await statuses(PASSWORD[:-1]) == {401}
    assert await statuses(PASSWORD) == {200}
    file.write_text("")
    assert await statuses("") == await statuses(PASSWORD) == {403}
    assert PASSWORD not in receiver.log.read_text()


@pytest.mark.long_on_trino
async def test_an_event_is_found_and_shown_with_every_delivery(world, page, look):
    world.configure(receiver={"admin_password": PASSWORD}, shop={"keep_headers": ["X-Attempt"]})
    first, second = await world.start_process("receiver"), await world.start_process("receiver")
    order = {
        "id": ODD_ID,
        "type": MARKUP,
        "customer": "cus_ann",
        "note": "</pre><script>x()</script>",
    }
    body = json.dumps(order)[:-1] + ', "amount": 1.50, "lines": [{"sku": "tea"}]}'
    await world.send(body, headers={"X-Attempt": "1"}, url=first.url)
    await world.cli("compact", "--now")
    await world.send(body, headers={"X-Attempt": "2"}, url=second.url)
    await world.send(order | {"amount": 2}, headers={"X-Attempt": "3"}, url=second.url)
    between = datetime.now(UTC)
    batch = (
        json.dumps({"id": f"evt_{n:03}", "type": "order.paid", "customer": f"cus_{n % 40}"})
        for n in range(70)
    )
    await world.send("\n".join(batch), headers=LINES, url=first.url)
    await world.send(f"{{broken {MARKUP}", url=first.url)

    await page.set_extra_http_headers({"Authorization": encode_basic_auth("", PASSWORD)})
    await page.goto(f"{first.admin_url}/sources/shop")
    await page.get_by_role("link", name="Find an event").click()
    ids = page.locator("#events td:first-child")
    await expect(ids).to_have_count(50)
    await look("events", full_page=False)
    await page.get_by_role("link", name="Older").click()
    await expect(ids).to_have_text([*(f"evt_{n:03}" for n in reversed(range(21))), ODD_ID])
    await expect(page.get_by_role("link", name="Older")).to_have_count(0)

    async def search(text):
        await page.goto(f"{second.admin_url}/sources/shop/events")
        await expect(page.get_by_label("Id, type or key")).to_be_focused()
        await page.keyboard.type(text)
        async with page.expect_navigation():
            await page.keyboard.press("Enter")
        await expect(page.get_by_label("Id, type or key")).to_have_value(text.strip())
        return await ids.all_inner_texts()

    assert await search("cus_3") == ["evt_043", "evt_003"]
    assert await search(" evt_007 ") == ["evt_007"]
    assert await search("' OR ''='") == await search('%"><b>') == []
    assert await search(MARKUP) == await search(ODD_ID) == [ODD_ID]
    await page.goto(f"{second.admin_url}/sources/shop/events?before={between:%FT%T.%f}")
    await expect(ids).to_have_text([ODD_ID])

    await ids.first.click()
    await expect(page.locator("h1")).to_have_text(ODD_ID)
    await expect(fact(page, "Type")).to_have_text(MARKUP)
    shown = await page.locator("#content pre").inner_text()
    assert json.loads(shown) == json.loads(body)
    assert '\n  "amount": 1.50,\n' in shown
    await expect(page.locator("#headers tbody td")).to_have_text(["x-attempt", "1"])
    await expect(page.locator("#deliveries td:not(:first-child)")).to_have_text(
        [
            *("shown", "compacted", ""),
            *("hidden as a retry", "raw", "x-attempt: 2"),
            *("hidden as a retry, with other content", "raw", "x-attempt: 3"),
        ]
    )
    await page.locator("summary").click()
    await expect(page.locator("details pre")).to_contain_text('"amount": 2')
    assert await page.locator("img, main script").count() == 0
    await look("event")

    await search("")
    await ids.first.click()
    await expect(page.locator("#problem")).to_contain_text("JSON")
    await expect(page.locator("#content pre")).to_have_text(f"{{broken {MARKUP}")
    await look("problem")
    for path, status in (("event?id=none", 404), ("events?since=soon", 400)):
        assert (await page.goto(f"{first.admin_url}/sources/shop/{path}")).status == status


async def test_the_browser_asks_for_the_password_and_a_compactor_serves_the_pages_too(
    local, browser
):
    local.configure(receiver={"admin_password": PASSWORD})
    await local.send({"id": "evt_1"})
    local.receiver = None
    compactor = await local.start_process("compactor")
    for password, status in (("guess", 401), (PASSWORD, 200)):
        page = await browser.new_page(http_credentials={"username": "ann", "password": password})
        assert (await page.goto(compactor.admin_url + PATHS[0])).status == status
        assert ("evt_1" in await page.content()) == (status == 200)


@pytest.mark.long
async def test_events_are_found_while_trino_is_down(new_world, s3_section, trino_section, page):
    nowhere = trino_section | {"url": f"http://127.0.0.1:{free_ports(1)[0]}"}
    async with new_world(store=s3_section, connections={"default": nowhere}) as world:
        world.configure(receiver={"admin_password": PASSWORD})
        receiver = await world.start_process("receiver")
        await world.send({"id": "evt_1"}, url=receiver.url)
        await page.set_extra_http_headers({"Authorization": encode_basic_auth("", PASSWORD)})
        await page.goto(f"{receiver.admin_url}/sources/shop")
        await expect(page.locator("#findings")).to_contain_text("no answer from Trino")
        await expect(fact(page, "All events")).to_have_text("1")
        await page.get_by_role("link", name="Find an event").click()
        await expect(page.locator("#events td").first).to_have_text("evt_1")
