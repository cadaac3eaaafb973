"""The status page in a real browser, and the same figures in a terminal."""

import asyncio
import shutil
from datetime import timedelta

import pytest
from playwright.async_api import async_playwright, expect

from tests.support.world import SHOP

pytestmark = [pytest.mark.slow, pytest.mark.real_time]

MARKUP = "<img src=x onerror=document.title='run'><b>paid</b>"


@pytest.fixture
async def page():
    """A page in the Chromium on PATH, or else in the one that `playwright install` fetched."""
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"))
        yield await browser.new_page(viewport={"width": 1100, "height": 700})
        await browser.close()


async def test_the_page_shows_live_traffic_a_wrong_secret_and_a_silent_sender(
    local, page, tmp_path
):
    local.configure(sources={"billing": SHOP, "mailer": SHOP, "new": SHOP})
    local.clock.advance(days=-12)
    for day in range(12):
        orders = [
            f'{{"id":"{day}-{n}","amount":{n},"to":{{"city":"Oslo"}}}}'
            for n in range(90 + day % 7 * 30)
        ]
        await local.send(
            "\n".join(orders + orders[:2]), headers={"Content-Type": "application/x-ndjson"}
        )
        local.clock.advance(days=1)
    local.clock.offset = timedelta(0)
    await local.send({"id": "a"}, source="mailer")
    local.configure(sources={"mailer": SHOP | {"silent_after": "1ms"}})
    await local.compactor().run()
    local.receiver = None
    receiver = await local.start_process("receiver")

    await asyncio.gather(
        *(local.send({"id": n, "type": "order.paid"}, url=receiver.url) for n in range(40))
    )
    await local.send({"id": "last", "type": MARKUP}, url=receiver.url)
    wrong = {"X-Signature": "sha256=00"}
    await local.request({"card": "never shown"}, source="billing", headers=wrong, url=receiver.url)

    fetched = []
    page.on("request", lambda request: fetched.append(request.url))
    await page.goto(receiver.admin_url)
    assert fetched == [f"{receiver.admin_url}/"]
    await expect(page.locator(".badge")).to_have_text(
        ["wrong secret?", "silent", "no events yet", "receiving"]
    )
    await expect(page.locator("#billing table")).to_contain_text("the signature does not match")
    assert "never shown" not in await page.content()

    def fact(label):
        return (
            page.locator("#shop dl div")
            .filter(has=page.get_by_text(label, exact=True))
            .locator("dd")
        )

    await expect(fact("Last event type")).to_have_text(MARKUP)
    assert (await page.title(), await page.locator("img").count()) == ("Hooklake", 0)
    await expect(fact("Replies")).to_have_text("41 stored")
    await expect(fact("Duplicates hidden")).to_have_text("24")
    await expect(page.locator("#shop svg").first.locator(".bar")).to_have_count(12)

    await local.send({"id": "one more", "type": "order.paid"}, url=receiver.url)
    await page.reload()
    await expect(fact("Replies")).to_have_text("42 stored")
    await page.screenshot(path=tmp_path / "wide.png", full_page=True)

    await page.set_viewport_size({"width": 360, "height": 700})
    await page.screenshot(path=tmp_path / "narrow.png", full_page=True)
    assert await page.evaluate("document.documentElement.scrollWidth") <= 360
    await fact("Typed columns").locator("a").click()
    await expect(page.locator("table")).to_contain_text("to__city")

    states = {
        row["source"]: row["state"]
        for row in (await local.cli("status", "--format", "json")).records
    }
    assert states == {
        "shop": "receiving",
        "billing": "wrong secret?",
        "mailer": "silent",
        "new": "no events yet",
    }
    assert "42 stored" in (await local.cli("status", "shop")).out
