"""Reserves the process's stdin and stdout for the host protocol."""

import asyncio
import concurrent.futures
import contextlib
import os
import queue
import sys
import threading
from collections.abc import AsyncIterator
from pathlib import Path

from outlast.core.codec import Json
from outlast.core.errors import OutlastError
from outlast.core.host_protocol.lines import LineDecoder, encode_line


class Pipes:
    """Takes over stdin and stdout. Other code then prints to stderr and reads an empty stdin."""

    def __init__(self) -> None:
        self._in, self._out = os.dup(0), os.fdopen(os.dup(1), "wb")
        with Path(os.devnull).open() as nothing:
            os.dup2(nothing.fileno(), 0)
        os.dup2(2, 1)
        sys.stdout = sys.stderr
        # A host that is slow to read must not stop the worker's heartbeat.
        self._unsent: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._writer = threading.Thread(target=self._write_all, daemon=True)
        self._writer.start()

    def write(self, value: object) -> None:
        self._unsent.put(encode_line(value))

    async def read(self) -> AsyncIterator[Json | OutlastError]:
        loop, decoder = asyncio.get_running_loop(), LineDecoder()
        chunks: asyncio.Queue[bytes] = asyncio.Queue(1)

        def pump() -> None:
            chunk = None
            with contextlib.suppress(RuntimeError, concurrent.futures.CancelledError):
                while chunk != b"":
                    chunk = os.read(self._in, 2**16)
                    asyncio.run_coroutine_threadsafe(chunks.put(chunk), loop).result()

        threading.Thread(target=pump, daemon=True).start()
        while chunk := await chunks.get():
            for value in decoder.feed(chunk):
                yield value
        for value in decoder.close():
            yield value

    def close(self) -> None:
        self._unsent.put(b"")
        self._writer.join()

    def _write_all(self) -> None:
        with contextlib.suppress(OSError), self._out:
            while line := self._unsent.get():
                self._out.write(line)
                self._out.flush()
