"""Noticing from another thread that the event loop is blocked, and finding what blocks it."""

import asyncio
import logging
import sys
import threading
import time
import traceback
from types import FrameType

from outlast.core.events import Notice
from outlast.core.redaction import redacted
from outlast.durable import scope

REPORT_AFTER = 1.0
"""Seconds."""
REPORT_OTHERS_AFTER = 10.0
"""For imports and code outside runs. Libraries and routes are set up at their first use."""
MAX_FRAMES = 12

_RUN_CALLBACK = asyncio.Handle._run.__code__


class BlockDetector:
    def __init__(self) -> None:
        self._loop, self._thread = asyncio.get_running_loop(), threading.get_ident()
        self._asked_at: float | None = None
        self._callback: object = None
        self._since, self._has_reported = 0.0, False
        self.culprit = "Code outside any run"

    def sample(self) -> float:
        """Return for how long one callback has blocked the loop. Call this every so often."""
        now, asked_at = time.monotonic(), self._asked_at
        if asked_at is None:
            self._asked_at, self._callback, self._has_reported = now, None, False
            self._loop.call_soon_threadsafe(setattr, self, "_asked_at", None)
            return 0
        frames = [frame for frame, _ in traceback.walk_stack(sys._current_frames()[self._thread])]
        # Loops other than asyncio's own have no such frame. Their stack is still reported.
        handle = next((f.f_locals["self"] for f in frames if f.f_code is _RUN_CALLBACK), None)
        if handle is not self._callback:  # The loop is busy with many callbacks, and not blocked.
            self._callback, self._has_reported = handle, False
            self._since = now
        blocked_for = now - max(asked_at, self._since)
        is_importing = any(f.f_code.co_filename.startswith("<frozen importlib") for f in frames)
        where = handle and handle._context.get(scope.current)
        patience = REPORT_AFTER if where and not is_importing else REPORT_OTHERS_AFTER
        if blocked_for >= patience and not self._has_reported:
            self._has_reported = True
            self._report(where, frames[0])
        return blocked_for

    def _report(
        self, where: "scope.WorkflowScope | scope.StepScope | None", top: FrameType
    ) -> None:
        run = where and f"'{where.origin.name}' (run {where.origin.run_id})"
        step = where.step if isinstance(where, scope.StepScope) else None
        code = f"The workflow code of {run}" if run else "Code outside any run"
        self.culprit = f"The step '{step.name}' of {run}" if step else code
        stack = "".join(traceback.format_stack(top, MAX_FRAMES))
        message = redacted(
            f"{self.culprit} is blocking the event loop, which stops every run on this worker. "
            f"Make that code a sync step, or use asyncio.to_thread. It is at:\n{stack}"
        )
        about = {"run_id": where.origin.run_id} if where else {}
        logging.getLogger("outlast").warning("%s", message, extra=about)
        if isinstance(where, scope.StepScope):
            where.emit(Notice(level="warning", message=message, step_id=where.step.step_id))
