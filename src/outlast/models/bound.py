"""Calling a model with fallbacks, retries during outages, pacing and cost tracking."""

import contextlib
import re
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeVar, cast

from outlast.core.errors import OutlastError, UsageError
from outlast.core.events import Notice, Usage
from outlast.core.messages import Cost, Tokens
from outlast.durable.commands import LINGER
from outlast.durable.scope import current_step
from outlast.models.attachments import PdfText, can_read_files, inlined, without_earlier_images
from outlast.models.budgets import Budgets, Size
from outlast.models.errors import ModelError
from outlast.models.interface import ModelReply, ModelRequest, Stream, discard
from outlast.models.metering import collected_in
from outlast.models.route import Route
from outlast.models.tokens import BYTES_PER_TOKEN, tokens_of

T = TypeVar("T")

_WAITED_OUT = ("model_rate_limited", "model_unavailable")
_FALLS_BACK = (*_WAITED_OUT, "model_credit_exhausted")
_ABOUT_IMAGES = re.compile(r"image|vision|multimodal", re.IGNORECASE)
_ABOUT_PDF = re.compile(r"pdf|\bfile|document", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class BoundModel:
    """A model with its fallbacks. It paces each call, and charges the cost to the run."""

    route: Route
    fallbacks: Sequence[tuple[str, Callable[[], Route]]] = ()
    pdf_text: PdfText
    is_dev: bool = False
    budgets: Budgets | None = None

    async def load(self) -> None:
        """Raise unless the model and its fallbacks have their keys and SDKs. No call is made."""
        await self.route.model()
        for _, find in self.fallbacks:
            await find().model()

    async def reply(
        self,
        request: ModelRequest,
        stream: Stream = discard,
        restart: Callable[[], None] = lambda: None,
    ) -> ModelReply:
        """Get one reply. `restart` is called when a fallback makes the streamed text invalid."""
        streamed = _Counted(stream)

        async def attempt(route: Route) -> ModelReply:
            if streamed.characters:
                streamed.characters = 0
                restart()
            return await self.reply_from(route, request, streamed)

        return await self.call(
            attempt, lambda: Tokens(input=request.tokens, output=request.max_tokens or 0)
        )

    async def call(self, attempt: Callable[[Route], Awaitable[T]], most: Size | None = None) -> T:
        """Try each binding in turn. If all fail, the error says how long the step should wait.

        `most` gives the size of the request, and the most output that it allows or 0.
        """
        failures: list[OutlastError] = []
        routes: list[tuple[str, Callable[[], Route]]] = [("", lambda: self.route), *self.fallbacks]
        for number, (name, find) in enumerate(routes, 1):
            try:
                if failures:
                    _notify(failures[-1], f"The fallback '{name}' is tried.")
                return await self._paced(find(), attempt, most, is_last=number == len(routes))
            except OutlastError as error:
                if not failures and error.code not in _FALLS_BACK:
                    raise _plain(error) from None
                failures.append(error)
        if failures[1:]:
            _notify(failures[-1], "No fallback is left.")
        raise self._outage(failures)

    async def reply_from(self, route: Route, request: ModelRequest, stream: Stream) -> ModelReply:
        """Call one binding's model. The cost is charged even if the call fails."""
        streamed = _Counted(stream)
        try:
            reply = await self._with_files(route, request, streamed)
        except OutlastError as error:
            cost = error.cost if isinstance(error, ModelError) else None
            if cost is None and streamed.characters:
                written = streamed.characters // BYTES_PER_TOKEN + 1
                cost = Cost(tokens=Tokens(input=request.tokens, output=written))
            if cost:
                await route.charge(cost, has_failed=True)
            raise
        if not isinstance(reply, ModelReply) or reply.message.role != "assistant":
            raise UsageError(
                f"{route.label}.reply must return a ModelReply whose message has the role "
                "'assistant'."
            )
        message, cost = reply.message, reply.cost
        if route.binding.price and cost == Cost():  # No usage was reported, so estimate it.
            cost = Cost(tokens=Tokens(input=request.tokens, output=tokens_of(message)))
        completion = message.completion or ("tool_calls" if message.tool_calls else "complete")
        whole = {"model": message.model or route.binding.model, "completion": completion}
        priced = await route.charge(cost, completion=completion)
        return ModelReply(message.model_copy(update=whole), priced, reply.logprobs)

    async def _with_files(self, route: Route, request: ModelRequest, stream: Stream) -> ModelReply:
        """Call the model. Resend a refused PDF as text, and a refused earlier image as a note."""
        model, can_read_on = await route.model(), can_read_files(request.tools)
        pdf_text = None if await route.takes_pdf() else self.pdf_text
        messages = await inlined(request.messages, pdf_text, can_read_on=can_read_on)
        while True:
            sent = replace(request, messages=messages)
            if route is not self.route or route.is_ollama:
                await route.require_room(sent)  # Compaction ignores a fallback's window.
            try:
                return await model.reply(sent, stream)
            except ModelError as error:
                said = error.reason if error.code == "model_request_refused" else ""
                is_too_long = error.code == "model_context_exceeded"
                if any(m.files for m in messages) and (is_too_long or _ABOUT_PDF.search(said)):
                    messages = await inlined(
                        request.messages, self.pdf_text, can_read_on=can_read_on
                    )
                elif _ABOUT_IMAGES.search(said) and without_earlier_images(messages) != messages:
                    messages = without_earlier_images(messages)
                else:
                    raise

    async def _paced(
        self,
        route: Route,
        attempt: Callable[[Route], Awaitable[T]],
        most: Size | None,
        *,
        is_last: bool,
    ) -> T:
        # Load before pacing, or all calls that waited for the import would be sent at once.
        await route.model()
        if not is_last:
            route.pacer.require_not_silent()
        async with contextlib.AsyncExitStack() as held:
            charged = list[Usage]()
            await route.pacer.admit(LINGER if is_last else 0)
            await held.enter_async_context(_within_limits(route))
            if self.budgets:
                await held.enter_async_context(self.budgets.reserving(route, most, charged))
            try:
                with collected_in(charged):
                    result = await attempt(route)
            except OutlastError as error:
                await route.pacer.failed(error)
                raise
            route.pacer.succeeded()
            if isinstance(result, AsyncIterator):  # A stream is charged when it ends.
                return cast(T, _holding(result, held.pop_all(), charged))
        return result

    def _outage(self, failures: list[OutlastError]) -> OutlastError:
        """Choose the error to raise. If any failure is temporary, the step keeps retrying."""
        passing = [error for error in failures if error.code in _WAITED_OUT]
        outage = _plain((passing or failures)[0])
        if passing:
            waits = [error.retry_after for error in passing]
            outage.retry_after = None if None in waits else min(filter(None, waits), default=0)
            is_absent = all(isinstance(e, ModelError) and e.is_unreachable for e in passing)
            is_mistake = self.is_dev and is_absent and not self.route.pacer.has_answered
            outage.patience = 0 if is_mistake else self.route.binding.patience
        return outage


@contextlib.asynccontextmanager
async def _within_limits(route: Route) -> AsyncIterator[None]:
    """A call outside any run has no place in a queue, so only the rate holds for it."""
    if route.limits and (step := current_step()):
        async with step.permit(route.limits):
            yield
        return
    for limit in (limit for limit in route.limits if limit.period):
        await route.pacer.wait_for(limit)
    yield


async def _holding(
    chunks: AsyncIterator[T], held: contextlib.AsyncExitStack, charged: list[Usage]
) -> AsyncIterator[T]:
    async with held:
        try:
            while True:
                with collected_in(charged):
                    chunk = await anext(chunks, None)
                if chunk is None:
                    return
                yield chunk
        finally:
            if isinstance(chunks, AsyncGenerator):
                with collected_in(charged):
                    await chunks.aclose()


class _Counted:
    """A stream that counts the characters that pass through it."""

    def __init__(self, stream: Stream) -> None:
        self._stream, self.characters = stream, 0

    def __call__(self, kind: Literal["text", "reasoning"], delta: str) -> None:
        self.characters += len(delta)
        self._stream(kind, delta)


@contextlib.contextmanager
def plain_errors() -> Iterator[None]:
    """Convert provider errors that are raised after `call` has returned, as by a stream."""
    try:
        yield
    except ModelError as error:
        raise _plain(error) from None


def _plain(error: OutlastError) -> OutlastError:
    """Drop the provider's details, because the journal stores an error's class and fields."""
    if not isinstance(error, ModelError):
        return error
    return OutlastError(error.code, error.message, retry_after=error.retry_after)


def _notify(failure: OutlastError, then: str) -> None:
    if step := current_step():
        message = f"{failure.message.rstrip('.')}. {then}"
        step.emit(
            Notice(level="warning", message=message, code=failure.code, step_id=step.step.step_id)
        )
