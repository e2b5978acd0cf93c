"""One tool call's use of a conversation's browser: its page, forms, secrets and files."""

import asyncio
import contextlib
import hashlib
import mimetypes
import os
import posixpath
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from playwright.async_api import Error, Locator

from outlast.agents.tool_context import current_folder
from outlast.ambient_client.client import ambient
from outlast.browser.saved_state import Action, Entry, SavedState
from outlast.browser.window import Window
from outlast.core.errors import FatalError, OutlastError
from outlast.core.ids import digest
from outlast.core.secrets import MIN_MASKED, masked
from outlast.core.url_policy import origin_of

if TYPE_CHECKING:
    from playwright.async_api import Download, FilePayload

MAX_SHOWN = 20_000
MAX_ENTRIES = 200
MAX_DOWNLOAD_BYTES = 100 * 2**20
SETTLE = 0.25
"""Seconds in which a page may react to an action, or open a tab."""

RESET = "The browser was reset, and the page with anything typed into it is gone. Logins are kept."

_SECRET = "data-outlast-secret"
_TEN_SECONDS = 10_000


@dataclass
class Visit:
    window: Window
    secrets: Mapping[str, str]
    """The site of each secret that may be filled in."""

    @property
    def digest(self) -> str:
        """Of the page as it was last seen, and of the uploads and secrets that it does not show."""
        return digest(self.window.snapshot.digest, self._unseen)

    async def restore(self, lost: SavedState) -> None:
        """Open the page of a lost window again, and put into its forms what they had."""
        window = self.window
        if not lost.can_reopen:
            raise FatalError(
                f"{RESET} Go to a URL first." + f" It was at {lost.url}" * bool(lost.url)
            )
        await window.page.goto(lost.url, timeout=30_000)
        await asyncio.sleep(SETTLE)
        with contextlib.suppress(FatalError, FileNotFoundError, Error):  # The page is another now.
            for entry in lost.entries:
                refs = (await window.look()).alike(entry.label)[entry.nth :]
                if not refs or urlsplit(window.page.url)[:2] != urlsplit(lost.url)[:2]:
                    break
                await self._put(self._located(refs[0]), entry)
        await asyncio.sleep(SETTLE * bool(lost.entries))
        labels = (await window.look()).labels
        if self.digest == lost.digest and len(labels) == len(lost.refs):
            window.refs.kept = dict(zip(labels, lost.refs, strict=True))
        else:
            window.notices.append("The browser was reset, and its page is not as it was.")

    async def element(self, shown: str) -> tuple[str, Locator]:
        window = self.window
        if window.observed is not window.page:
            raise FatalError("Another tab is in front now, and nothing was done. Observe it.")
        ref = window.refs.real(shown)
        if ref is None or not await self._located(ref).count():
            raise FatalError(f"The page has no {shown} any more. Observe it again.")
        return ref, self._located(ref)

    async def act(self, action: Action, shown: str, values: list[str]) -> None:
        ref, element = await self.element(shown)
        label = self.window.snapshot.labels.get(ref, "")
        nth = [*self.window.snapshot.alike(label), ref].index(ref)
        is_box = label.partition(" ")[0] in ("checkbox", "radio", "switch")
        if action == "click" and is_box:
            action, values = "check", [str(label[0] == "r" or not await element.is_checked())]
        if action == "click":
            await element.click(timeout=_TEN_SECONDS)
        elif action == "press":
            await self._press(element, values[0])
        else:
            await self._put(element, Entry(action=action, label=label, nth=nth, values=values))
        await asyncio.sleep(SETTLE)
        await self.window.page.wait_for_load_state(timeout=30_000)

    async def observed(self, offset: int = 0) -> str:
        window = self.window
        while window.downloads:
            window.notices.append(await self._saved(window.downloads.pop(0)))
        snapshot, refusals = await window.look(), window.gate.refusals
        blocked = [f"Not loaded: {'; '.join(refusals)}."] if refusals else []
        text = part_of(window.refs.in_text(snapshot.text), offset)
        return "\n".join([f"URL: {snapshot.url[:2_000]}", *window.notices, *blocked, text])

    async def picture(self) -> bytes:
        page = self.window.page
        return await page.screenshot(mask=[frame.locator(f"[{_SECRET}]") for frame in page.frames])

    async def state(self, earlier: SavedState) -> SavedState:
        window, storage = self.window, earlier.storage
        with contextlib.suppress(Error, TimeoutError):  # What was saved before still counts.
            async with asyncio.timeout(10):
                storage = await window.context.storage_state(indexed_db=True)
        url, is_whole = window.snapshot.url, window.context.pages and not window.is_broken
        can_reopen = bool(is_whole) and window.can_reopen and window.page.url == url
        return SavedState(
            window_id=window.id,
            generation=window.refs.generation,
            storage=storage,
            url=url if url.startswith("http") else "",
            can_reopen=can_reopen and url.startswith("http"),
            entries=window.entries[-MAX_ENTRIES:],
            digest=self.digest,
            refs=[*map(window.refs.shown, window.snapshot.labels)],
        )

    @property
    def _unseen(self) -> list[object]:
        hidden = (e for e in self.window.entries if e.action in ("upload", "fill_secret"))
        return [[entry.values, entry.sha256] for entry in hidden]

    def _located(self, ref: str) -> Locator:
        return self.window.page.locator(f"aria-ref={ref}")

    async def _press(self, element: Locator, key: str) -> None:
        if key not in ("Enter", "Tab") and await element.get_attribute(_SECRET) is not None:
            raise FatalError("A field that holds a secret takes only Enter and Tab.")
        await element.press(key, timeout=_TEN_SECONDS)

    async def _put(self, element: Locator, entry: Entry) -> None:
        entries = self.window.entries  # If the page is left meanwhile, it gets another list.
        match entry.action:
            case "fill":
                await element.fill(entry.values[0], timeout=_TEN_SECONDS)
            case "select":
                await element.select_option(entry.values, timeout=_TEN_SECONDS)
            case "check":
                if await element.is_checked() != (entry.values == ["True"]):
                    await element.click(timeout=_TEN_SECONDS)
            case "fill_secret":
                await self._fill_secret(element, entry.values[0])
            case _:
                sha256 = await self._upload(element, entry)
                entry = entry.model_copy(update={"sha256": sha256})
        entries.append(entry)

    async def _fill_secret(self, element: Locator, name: str) -> None:
        """The frame's address is the browser's word, which no script of the page can change."""
        if name not in self.secrets:
            raise FatalError(f"The secrets are: {', '.join(self.secrets) or 'none'}.")
        handle = await element.element_handle(timeout=_TEN_SECONDS)
        frame, site = await handle.owner_frame(), self.secrets[name]
        if frame is None or origin_of(frame.url) != site:
            raise FatalError(f"Nothing was filled in, because '{name}' is only for {site}.")
        if (await handle.get_attribute("type") or "").lower() != "password":
            raise FatalError("Nothing was filled in, because that is no password field.")
        if len(value := (await ambient.secrets.get(name)).unwrap().reveal()) < MIN_MASKED:
            raise FatalError(f"'{name}' is too short to be kept from a model.")
        await handle.evaluate(f"field => field.setAttribute('{_SECRET}', '')")
        await handle.fill(value, timeout=_TEN_SECONDS)

    async def _upload(self, element: Locator, entry: Entry) -> list[str]:
        folder, files = current_folder(), list["FilePayload"]()
        for path in map(folder.path_of, entry.values):
            name, kind = posixpath.basename(path), mimetypes.guess_type(path)[0] or ""
            files.append({"name": name, "mimeType": kind, "buffer": await folder.read(path)})
        sha256 = [hashlib.sha256(file["buffer"]).hexdigest() for file in files]
        if entry.sha256 not in ([], sha256):
            raise FatalError("A file has changed since it was uploaded.")
        if await element.get_attribute("type") == "file":
            await element.set_input_files(files, timeout=_TEN_SECONDS)
        elif await element.evaluate("element => element.type == 'submit' && !!element.form"):
            raise FatalError("Nothing was done, because that button sends a form.")
        else:
            async with self.window.page.expect_file_chooser(timeout=_TEN_SECONDS) as opened:
                await element.click(timeout=_TEN_SECONDS)
            await (await opened.value).set_files(files)
        return sha256

    async def _saved(self, download: "Download") -> str:
        name = masked(download.suggested_filename)
        with tempfile.TemporaryDirectory() as scratch:
            try:
                await asyncio.wait_for(download.save_as(file := Path(scratch, "file")), 30)
                with await asyncio.to_thread(file.open, "rb") as content:
                    if content.seek(0, os.SEEK_END) > MAX_DOWNLOAD_BYTES:
                        return f"The download {name!r} is over 100 MiB, and was not kept."
                    return f"Downloaded {await current_folder().add_download(name, content)}"
            except (Error, TimeoutError, OutlastError) as error:
                return f"The download {name!r} failed: {str(error)[:200] or 'it took too long'}"
            finally:
                with contextlib.suppress(Error):
                    await download.cancel()
                    await download.delete()


def part_of(text: str, offset: int) -> str:
    end, text = offset + MAX_SHOWN, str(masked(text))  # A part must not end within a secret.
    return text[offset:end] + (f"\n[There is more. Go on with offset={end}.]" if text[end:] else "")
