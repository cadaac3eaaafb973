"""What the tests of the pages share."""

from tests.support.world import eventually

MARKUP = "<img src=x onerror=document.title='run'><b>paid</b>"
WRONG = {"X-Signature": "sha256=00"}
LINES = {"Content-Type": "application/x-ndjson"}


def fact(page, label):
    return page.locator("dl div").filter(has=page.get_by_text(label, exact=True)).locator("dd")


async def states(page):
    """The badge of each source in the overview's order."""
    rows = await page.locator("#sources tbody tr:visible").evaluate_all(
        "rows => rows.map(row => [row.cells[0].innerText, row.querySelector('.badge').innerText])"
    )
    return dict(rows)


async def reload_until(page, url, selector, text):
    async def is_there():
        await page.goto(url)
        return any(text in each for each in await page.locator(selector).all_inner_texts())

    await eventually(is_there)
