"""Every page passes axe-core and fits its screen, in both themes and on a phone."""

import pytest

from outlast.server import create_app
from outlast.studio.menu import GROUPS
from tests.kit.browser import serious_findings
from tests.kit.servers import serving
from tests.studio import showroom

pytestmark = [pytest.mark.process, pytest.mark.timeout(240)]

DESK, PHONE = {"width": 1280, "height": 800}, {"width": 360, "height": 700}
OVERFLOW = """[document.documentElement.scrollWidth - innerWidth,
    menu.scrollHeight - menu.clientHeight]"""


async def check(page, paths):
    found = {}
    for path in paths:
        await page.goto(path)
        found[path] = [size for size in await page.evaluate(OVERFLOW) if size > 0]
        found[path] += await serious_findings(page)
    assert {path: faults for path, faults in found.items() if faults} == {}


@pytest.mark.parametrize(
    ("viewport", "theme"),
    [
        (DESK, "light"),
        pytest.param(DESK, "dark", marks=pytest.mark.ci),
        pytest.param(PHONE, "light", marks=pytest.mark.ci),
        pytest.param(PHONE, "dark", marks=pytest.mark.ci),
    ],
)
async def test_pages_with_something_on_them(visit, live, provider, viewport, theme):
    paths = await showroom.fill(live, provider)
    await check(await visit(viewport=viewport, color_scheme=theme), paths)


@pytest.mark.ci
async def test_empty_pages_and_signing_in(visit, live, api):
    page = await visit(viewport=DESK)
    await check(page, [f"/{name}" for names in GROUPS.values() for name in names])
    async with serving(live, create_app(live, require_keys=True)) as url:
        await page.goto(f"{url}/runs")
        assert ("sign-in" in page.url, await serious_findings(page)) == (True, [])
