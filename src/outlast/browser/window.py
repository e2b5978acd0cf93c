"""One browser context, and what happens in it that no snapshot shows."""

import asyncio
import contextlib
from collections import deque
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from outlast.browser.egress_proxy import EgressProxy
from outlast.browser.saved_state import Entry
from outlast.browser.snapshots import Refs, Snapshot
from outlast.core.ids import new_id

if TYPE_CHECKING:
    from playwright.async_api import BrowserContext, Dialog, Download, Page, Response

MAX_PAGES = 5
"""The most pages in one context, including those that other pages open."""
MAX_DOWNLOADS = 10
"""The most that wait to be saved."""


@dataclass(eq=False)
class Window:
    """One browser context: its cookies, its pages and its egress proxy."""

    context: "BrowserContext"
    gate: EgressProxy
    id: str = field(default_factory=lambda: new_id("window"))
    users: int = 0
    is_broken: bool = False
    closer: asyncio.TimerHandle | None = None

    observed: "Page | None" = None
    """The page whose refs the model has."""
    snapshot: Snapshot = field(default_factory=lambda: Snapshot("", ""))
    refs: Refs = field(default_factory=Refs)
    entries: list[Entry] = field(default_factory=list)
    """What has been put into the forms since the page was loaded."""
    can_reopen: bool = True
    """Whether loading the page's address again would repeat nothing that needed approval."""
    is_approved: bool = False
    """Whether the current action needed approval."""
    dialog_answer: str | None = None
    """If it is set, the current action accepts dialogs, with this text for a prompt."""
    notices: deque[str] = field(default_factory=lambda: deque(maxlen=10))
    """Dialogs, downloads and error statuses. Each tool call clears this first."""
    downloads: "list[Download]" = field(default_factory=list)

    @property
    def page(self) -> "Page":
        """The newest page, which is the page that a person would be looking at."""
        return self.context.pages[-1]

    def listen(self) -> None:
        self.context.on("page", self._watch)
        self.context.on("dialog", self._answer)
        self.context.on("response", self._note)

    async def look(self) -> Snapshot:
        if self.observed is not self.page:
            self._forget_page(self.observed)
        page = self.observed = self.page
        self.snapshot = Snapshot(page.url, await page.aria_snapshot(mode="ai", timeout=10_000))
        return self.snapshot

    async def close(self) -> None:
        with contextlib.suppress(Exception):  # The browser may be gone.
            await asyncio.wait_for(self.context.close(), 10)
        await self.gate.close()

    async def _watch(self, page: "Page") -> None:
        page.on("crash", lambda _: setattr(self, "is_broken", True))
        page.on("domcontentloaded", self._forget_page)
        page.on("download", self._collect)
        if len(self.context.pages) > MAX_PAGES:
            await self.context.pages[0].close()

    def _forget_page(self, page: "Page | None") -> None:
        if page is self.observed:
            self.entries, self.refs.kept = [], {}

    async def _collect(self, download: "Download") -> None:
        if len(self.downloads) < MAX_DOWNLOADS:
            self.downloads.append(download)
            return
        with contextlib.suppress(Exception):
            await download.cancel()

    async def _answer(self, dialog: "Dialog") -> None:
        is_accepted = self.dialog_answer is not None or dialog.type in ("alert", "beforeunload")
        ending = "" if is_accepted else " To accept it, act again with dialog."
        done = "accepted" if is_accepted else "dismissed"
        self.notices.append(f"A dialog was {done}: {dialog.message[:500]}{ending}")
        with contextlib.suppress(Exception):
            await (dialog.accept(self.dialog_answer) if is_accepted else dialog.dismiss())

    def _note(self, response: "Response") -> None:
        if not (request := response.request).is_navigation_request():
            return
        if response.status >= 400:
            self.notices.append(f"Status {response.status} for {response.url[:200]}")
        is_page = "attachment" not in response.headers.get("content-disposition", "")
        with contextlib.suppress(Exception):  # A new tab's first request has no frame yet.
            is_page &= request.frame.parent_frame is None
        if is_page:
            is_harmless = not self.is_approved or request.redirected_from is not None
            self.can_reopen = request.method == "GET" and is_harmless
