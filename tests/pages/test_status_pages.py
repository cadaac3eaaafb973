"""The status pages in a real browser, and the same figures in a terminal."""

import asyncio
import signal
from datetime import timedelta

import pytest
from playwright.async_api import expect

from tests.support.pages import LINES, MARKUP, WRONG, fact, reload_until, states
from tests.support.world import SECRET, SHOP, eventually

pytestmark = [pytest.mark.slow, pytest.mark.real_time]


def sources(count):
    return {f"source-{number:03}": SHOP for number in range(count - 1)}


async def test_health_comes_from_recent_outcomes_and_the_worst_is_first(local, page, look):
    names = "billing", "garbled", "mailer", "new"
    local.configure(sources=dict.fromkeys(names, SHOP) | {"limited": SHOP | {"rate_limit": 0.01}})
    local.clock.advance(days=-12)
    for day in range(12):
        orders = [f'{{"id":"{day}-{n}","to":{{"city":"Oslo"}}}}' for n in range(90 + day % 7 * 30)]
        await local.send("\n".join(orders + orders[:2]), headers=LINES)
        local.clock.advance(days=1)
    local.clock.offset = timedelta(0)
    await local.send({"id": "a"}, source="mailer")
    local.configure(sources={"mailer": SHOP | {"silent_after": "1ms"}})
    compacted = (await local.compactor().run()).events
    local.receiver = None
    receiver = await local.start_process("receiver")

    async def request(source, body, **options):
        return (await local.request(body, source=source, url=receiver.url, **options)).status

    for number in range(50):
        forged = {"id": MARKUP if number == 49 else f"evt_{number}", "card": "never shown"}
        assert await request("billing", forged, headers=WRONG) == 401
    assert await request("billing", {"id": "good"}) == 200
    assert [await request("limited", {"id": n}) for n in range(31)].count(429) == 30
    assert [await request("garbled", "{oh no") for _ in range(3)] == [200] * 3
    for number in [*range(40), 0, 1]:
        await request("shop", {"id": number, "type": "order.paid"})
    assert await request("shop", {"id": "a stranger"}, headers=WRONG) == 401

    await page.goto(receiver.admin_url)
    expected = {
        "billing": "wrong secret?",
        "garbled": "events with problems",
        "limited": "refusing requests",
        "mailer": "silent",
        "new": "no events yet",
        "shop": "receiving",
    }
    assert list((await states(page)).items()) == list(expected.items())
    await expect(page.locator("h1")).to_have_text("5 of 6 sources need attention")
    await expect(page.locator("#source-shop .extra.number")).to_have_text(
        ["42", "1", f"{compacted + 40:,}"]
    )
    await look("overview")
    records = (await local.cli("status", "--format", "json")).records
    assert {record["source"]: record["state"] for record in records} == expected
    assert "evt_0: the signature does not match" in (await local.cli("status", "billing")).out

    await page.get_by_role("link", name="billing").click()
    await expect(page.locator("#findings")).to_contain_text("refused 50 of 51 requests")
    claimed = await page.locator("#refusals td:nth-child(2)").all_inner_texts()
    assert claimed == [MARKUP, *(f"evt_{number}" for number in reversed(range(49)))]
    assert "never shown" not in await page.content()
    assert (await page.title(), await page.locator("img").count()) == ("billing · Hooklake", 0)
    await look("refused")

    await page.get_by_role("link", name="Hooklake").click()
    await page.get_by_role("link", name="shop").click()
    await expect(fact(page, "All events")).to_have_text(f"{compacted + 40:,}")
    await expect(fact(page, "Not compacted yet")).to_have_text("40")
    await expect(fact(page, "Duplicates hidden")).to_have_text("24")
    await expect(page.locator("#stored .bar")).to_have_count(13)
    await page.locator("#columns summary").click()
    await look("source")
    await page.set_viewport_size({"width": 360, "height": 700})
    await page.get_by_role("cell", name="varchar").first.select_text()
    assert await page.evaluate("getSelection().getRangeAt(0).getClientRects().length") == 1


async def test_a_mistyped_url_a_refused_config_and_where_the_secret_goes(local, page, look):
    presets = {name: {"preset": name, "secret": SECRET} for name in ("mailchimp", "event-grid")}
    local.configure(sources=presets)
    receiver = await local.start_process("receiver")
    for source in ("shpo", f"mailchmip/{SECRET}", f"mailchimp{SECRET}"):
        assert (await local.request({}, source=source, url=receiver.url)).status == 404
    good = receiver.path.read_text()
    receiver.path.write_text(good.replace("flush_interval", "flush_intervall"))

    await reload_until(page, receiver.admin_url, "#notices", "Config refused")
    notices = page.locator("#notices")
    await expect(notices).to_contain_text("unknown key 'flush_intervall'")
    await expect(notices).to_contain_text("/hooks/shpo got 404 for 1 request")
    await expect(notices).to_contain_text("Was it meant for /hooks/mailchimp?")
    assert SECRET not in await page.content()
    await look("notices")
    async with local.session.get(f"{receiver.admin_url}/metrics") as reply:
        assert "hooklake_config_refused 1.0" in await reply.text()

    for name, place in (("mailchimp", "/SECRET"), ("event-grid", "?token=SECRET")):
        await page.goto(f"{receiver.admin_url}/sources/{name}")
        await expect(page.locator("#url .copy")).to_have_text(f"{receiver.url}/hooks/{name}{place}")
        await expect(page.locator("#url")).to_contain_text("set receiver.public_url")

    receiver.path.write_text(
        good.replace("[receiver]", '[receiver]\npublic_url = "https://a.example"')
    )
    await reload_until(page, page.url, "#url", "https://a.example/hooks/event-grid?token=SECRET")
    assert "public_url" not in await page.locator("#url").inner_text()
    assert "Config refused" not in await notices.inner_text()


@pytest.mark.parametrize("trouble", ["down", "hangs"])
async def test_what_cannot_be_read_is_unknown(proxied, proxy, page, look, trouble):
    proxied.configure(sources=sources(40))
    receiver = await proxied.start_process("receiver")
    await reload_until(page, receiver.admin_url, "h1", "40 of 40")
    if trouble == "down":
        proxy.answer = lambda _: "403 Forbidden"
    else:
        proxy.delay_seconds = 60

    await page.goto(receiver.admin_url)
    assert set((await states(page)).values()) == {"store not readable"}
    await expect(page.locator("#source-shop td.number")).to_have_text(
        ["unknown", "0", "0", "unknown"]
    )
    await look("overview", full_page=False)
    await page.goto(f"{receiver.admin_url}/sources/shop")
    for label in ("Last event", "All events", "Compaction lag", "Parquet"):
        await expect(fact(page, label)).to_have_text("unknown")
    await look("source")
    if trouble == "down":
        (record,) = (await proxied.cli("status", "shop", "--format", "json")).records
        assert (record["state"], record["events"], record["lag_seconds"]) == (
            "store not readable",
            None,
            None,
        )


async def test_a_refresh_leaves_focus_selection_and_place_and_the_page_tells_its_age(local, page):
    local.configure(sources=sources(20))
    receiver = await local.start_process("receiver")
    await page.clock.install()
    await page.set_viewport_size({"width": 1000, "height": 300})
    await page.goto(receiver.admin_url)
    await page.locator("#filter").fill("source")
    link = page.get_by_role("link", name="source-012")
    await link.evaluate("link => link.scrollIntoView({block: 'center'})")
    await link.focus()
    await page.evaluate(
        "getSelection().selectAllChildren(document.querySelector('#source-source-013 td'))"
    )
    selected, place = await page.evaluate("String(getSelection())"), await link.bounding_box()

    # A notice comes above the list, one row gets worse and another better.
    await local.request({}, source="mistyped", url=receiver.url)
    await local.request({}, source="source-018", headers=WRONG, url=receiver.url)
    await local.send({"id": "a"}, source="source-000", url=receiver.url)
    await page.clock.fast_forward(16_000)
    await expect(page.locator("#source-source-018 .badge")).to_have_text("wrong secret?")
    await expect(page.locator("#notices")).to_contain_text("mistyped")
    await expect(link).to_be_focused()
    assert await page.evaluate("String(getSelection())") == selected != ""
    assert (await link.bounding_box())["y"] == pytest.approx(place["y"], abs=1)
    await expect(page.locator("#source-shop")).to_be_hidden()

    await page.locator("#filter").click()
    await page.evaluate("scrollTo(0, 0)")
    await page.clock.fast_forward(16_000)
    await expect(page.locator("#sources tbody th").first).to_have_text("source-018")
    await expect(page.locator("#filter")).to_have_value("source")

    receiver.kill()
    await page.clock.fast_forward(180_000)
    await expect(page.locator("#freshness")).to_contain_text(
        "3 min ago: the service does not answer"
    )


async def test_five_hundred_sources_by_keyboard_and_at_phone_width(local, page, look):
    local.configure(sources=sources(500))
    receiver = await local.start_process("receiver")
    await local.request({}, source="source-377", headers=WRONG, url=receiver.url)
    await reload_until(page, receiver.admin_url, "h1", "500 of 500")
    assert next(iter((await states(page)).items())) == ("source-377", "wrong secret?")
    await look("many", full_page=False)

    await page.set_viewport_size({"width": 360, "height": 700})
    assert (await page.locator("#sources").bounding_box())["height"] < 500 * 32
    await page.keyboard.press("/")
    await page.keyboard.type("e-12")
    assert list(await states(page)) == [f"source-12{digit}" for digit in range(10)]
    for key in ("ArrowDown", "ArrowDown", "ArrowDown", "ArrowUp", "Enter"):
        await page.keyboard.press(key)
    await expect(page.locator("h1")).to_contain_text("source-121")
    await page.keyboard.press("Tab")
    await page.keyboard.press("Enter")
    await expect(page.locator("h1")).to_contain_text("500 sources")


async def test_every_page_shows_every_receiver_and_its_queries_run_as_copied(lakehouse, page, look):
    world = lakehouse
    world.configure(sources={"billing": SHOP})
    compactor = await world.start_process("compactor")
    await reload_until(page, compactor.admin_url, "#notices", "No receiver")
    assert "receiving" not in (await states(page)).values()

    first, second = await world.start_process("receiver"), await world.start_process("receiver")
    for number, receiver in enumerate([first, second, second]):
        order = {"id": number, "type": "order", "customer": "ann", "amount": 5}
        await world.send(order, url=receiver.url)
    await world.request({"id": "lost"}, source="billing", headers=WRONG, url=second.url)

    async def is_seen_by(service):
        await page.goto(service.admin_url)
        counts = await page.locator("#source-shop .extra.number").all_inner_texts()
        return (await states(page), counts) == (
            {"billing": "wrong secret?", "shop": "receiving"},
            ["3", "0", "3"],
        )

    for service in (compactor, first, second):
        await eventually(lambda service=service: is_seen_by(service))
    await expect(page.locator("#services")).to_contain_text("2 receivers and 1 compactor running")

    await world.cli("compact", "shop", "--now")
    await reload_until(page, f"{compactor.admin_url}/sources/shop", "#views", "order__latest")
    queries = await page.locator("#views .copy").all_inner_texts()
    # An analyst's session need not be in Hooklake's schema.
    world.configure(
        connections={"bare": {"url": world.config.connections["default"].url, "read_only": True}}
    )
    answers = [await world.lake.engines["bare"].execute(query) for query in queries]
    assert list(map(len, answers)) == [3, 3, 3, 1]
    await look("views")

    for each in (first, second):
        each.signal(signal.SIGTERM)
    for each in (first, second):
        assert await asyncio.to_thread(each.popen.wait) == 0
    await page.goto(f"{compactor.admin_url}/sources/billing")
    await expect(page.locator("#notices")).to_contain_text("No receiver")
    await expect(page.locator("#refusals")).to_contain_text("lost")
    await page.goto(compactor.admin_url)
    assert await states(page) == {"billing": "wrong secret?", "shop": "no receiver"}
