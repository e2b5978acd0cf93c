"""One Chromium for a runtime, started when it is first needed, and its contexts."""

import asyncio
import contextlib
import contextvars
import os
import shutil
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from outlast.browser.egress_proxy import EgressProxy
from outlast.browser.saved_state import SavedState
from outlast.browser.window import Window
from outlast.core.errors import OutlastError
from outlast.core.extras import require_extra
from outlast.core.url_policy import Rules
from outlast.services.environment import Environment
from outlast.services.platform import Platform, Resource

if TYPE_CHECKING:
    from playwright.async_api import Browser, Playwright

_PROGRAMS = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable", "chrome")
_FLAGS = """--disable-gpu --disable-quic --no-first-run --disable-background-networking
    --disable-component-update --disable-sync --webrtc-ip-handling-policy=disable_non_proxied_udp
    --force-webrtc-ip-handling-policy=disable_non_proxied_udp --gaia-url=http://none.invalid:1
    --autofill-server-url=none://none/ --component-updater=url-source=none://none/"""
"""A service that no flag switches off gets an address that is valid but leads nowhere."""
_NO_LOOKUPS = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE {}"
"""Pages go through the proxy, which looks names up. So this stops only Chromium's own calls."""


def find_chromium(environment: Environment) -> str | None:
    """Return Chromium's path, or None if it is reached over CDP. Raises if it is unavailable."""
    require_extra("browser", "playwright", "A browser")
    if environment.browser_cdp_url:
        return None
    names = [environment.chromium] if environment.chromium else _PROGRAMS
    if found := next(filter(None, map(shutil.which, names)), None):
        return found
    raise OutlastError(
        "browser_unavailable",
        f"Chromium was not found as {names[0]}. Install it, or set OUTLAST_CHROMIUM to its path or "
        "OUTLAST_BROWSER_CDP_URL to a running one.",
    )


class Chromium(Resource):
    """Starts the browser when needed, and keeps a limited number of windows open in it."""

    def __init__(self, platform: Platform) -> None:
        self._environment = platform.environment
        self._playwright: Playwright | None = None
        self._browser: Browser | None = None
        self._windows: dict[object, Window] = {}
        """The open windows, the least recently used first."""
        self._opening, self._turns = asyncio.Lock(), WeakValueDictionary[object, asyncio.Lock]()
        self._closing: set[asyncio.Task[None]] = set()

    def turn(self, key: object) -> asyncio.Lock:
        """Hold this around `window`, and around reading and writing the saved state."""
        return self._turns.setdefault(key, asyncio.Lock())

    @contextlib.asynccontextmanager
    async def window(self, key: object, rules: Rules, saved: SavedState) -> AsyncIterator[Window]:
        """Yield the window that saved this state, or else a new one that has its cookies."""
        # Use a separate task: the browser outlives the step, and its start must not be cancelled
        # halfway.
        taking = asyncio.create_task(self._take(key, rules, saved), context=contextvars.Context())
        try:
            yield await asyncio.shield(taking)
        finally:
            taking.add_done_callback(lambda _: self._release(key, taking))

    async def close(self) -> None:
        async with self._opening:
            for key in list(self._windows):
                self._discard(key)
            await asyncio.gather(*self._closing)
            if self._browser:
                await self._browser.close()
            if self._playwright:
                await self._playwright.stop()

    async def _take(self, key: object, rules: Rules, saved: SavedState) -> Window:
        async with self._opening:
            browser = await self._running()
            old = self._windows.get(key)
            is_whole = old and old.context.browser is browser and old.context.pages
            is_current = old and (old.id, old.gate.rules) == (saved.window_id, rules)
            if old and (old.is_broken or not (is_whole and is_current)):
                self._discard(key)
            if key not in self._windows:
                self._make_room()
            window = self._windows.pop(key, None) or await self._open(browser, rules, saved)
            self._windows[key] = window
            window.users += 1
            if window.closer:
                window.closer.cancel()
            return window

    def _release(self, key: object, taking: "asyncio.Task[Window]") -> None:
        if taking.cancelled() or taking.exception():
            return
        (window := taking.result()).users -= 1
        if not window.users and self._windows.get(key) is window:
            idle = self._environment.browser_idle
            window.closer = asyncio.get_running_loop().call_later(idle, self._discard, key)

    def _make_room(self) -> None:
        if len(self._windows) >= self._environment.browser_contexts:
            if not (idle := [key for key, window in self._windows.items() if not window.users]):
                raise OutlastError("browser_unavailable", "Every browser context is in use.")
            self._discard(idle[0])

    def _discard(self, key: object) -> None:
        window = self._windows.pop(key)
        if window.closer:
            window.closer.cancel()
        self._closing.add(task := asyncio.create_task(window.close()))
        task.add_done_callback(self._closing.discard)

    async def _open(self, browser: "Browser", rules: Rules, saved: SavedState) -> Window:
        url = await (gate := EgressProxy(rules)).open(self._environment.browser_proxy_host)
        try:
            context = await browser.new_context(
                proxy={"server": url, "bypass": "<-loopback>"}, storage_state=saved.storage
            )
            (window := Window(context, gate)).listen()
            await context.new_page()
        except BaseException:
            await gate.close()
            raise
        return window

    async def _running(self) -> "Browser":
        if self._browser and self._browser.is_connected():
            return self._browser
        program, remote = find_chromium(self._environment), self._environment.browser_cdp_url
        from playwright.async_api import Error, async_playwright

        self._playwright = self._playwright or await async_playwright().start()
        chromium = self._playwright.chromium
        try:
            self._browser = await (
                chromium.connect_over_cdp(remote.get_secret_value())
                if remote
                else chromium.launch(
                    executable_path=program,
                    args=[
                        *_FLAGS.split(),
                        _NO_LOOKUPS.format(self._environment.browser_proxy_host),
                    ],
                    env={name: os.environ[name] for name in ("PATH", "HOME") if name in os.environ},
                    # Chromium's sandbox does not work for the root user.
                    chromium_sandbox=getattr(os, "geteuid", lambda: 1)() != 0,
                )
            )
        except Error as error:
            cause = (
                "nothing answers at OUTLAST_BROWSER_CDP_URL" if remote else error.message[:1_000]
            )
            raise OutlastError("browser_unavailable", f"Chromium cannot be used: {cause}") from None
        return self._browser
