import shutil

import pytest
from playwright.async_api import async_playwright, expect

WIDE, NARROW = {"width": 1150, "height": 700}, {"width": 360, "height": 700}

expect.set_options(timeout=20_000)


@pytest.fixture
async def browser():
    """The Chromium on PATH, or else the one that `playwright install` fetched."""
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"))
        yield browser
        await browser.close()


@pytest.fixture
async def page(browser):
    """Fails the test if a script throws, or if the page breaks its own security policy."""
    page, errors = await browser.new_page(viewport=WIDE), []
    page.on("pageerror", errors.append)
    page.on("console", lambda line: "Content Security" in line.text and errors.append(line.text))
    yield page
    assert errors == []


@pytest.fixture
def look(page, tmp_path):
    """Saves the page wide and narrow, and insists that it never scrolls sideways."""

    async def look(name, *, full_page=True):
        for label, size in (("narrow", NARROW), ("wide", WIDE)):
            await page.set_viewport_size(size)
            await page.screenshot(
                path=tmp_path / f"{name}-{label}.png", full_page=full_page, caret="initial"
            )
            assert await page.evaluate("document.documentElement.scrollWidth") <= size["width"]

    return look
