"""`Guard`: a check on what comes in to a model, and on what goes out from it."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace

from outlast.agents.middleware.evaluations import request_for
from outlast.agents.middleware.interface import Middleware, ModelCall, Refused, ToModel
from outlast.agents.transcript import without_refusals
from outlast.core.errors import UsageError
from outlast.core.evaluation import Evaluation, Noul, NoulAnswer
from outlast.core.messages import Message
from outlast.core.threads import invoke
from outlast.models.interface import ModelChoice, ModelReply

Check = Callable[[str], object | Awaitable[object]] | Noul


@dataclass(kw_only=True)
class Guard(Middleware):
    """Lets a text pass only if a function returns True for it, or the answer to a question is yes.

    Args:
        input: Judges what the user has sent, before the model sees it.
        output: Judges the text of each reply. Nothing of it is shown before it has passed.
        reply: What the user gets in place of an answer.
        model: The model that answers a `Noul`. By default, the agent's own.
        threshold: How likely yes must be.

    Example:
        ```python
        Guard(input=Noul(instructions="Is this about an order?"), output=lambda t: "http" not in t)
        ```
    """

    input: Check | None = None
    output: Check | None = None
    reply: str = "I cannot help with that."
    model: "ModelChoice | None" = None
    threshold: float = 0.5

    def __post_init__(self) -> None:
        given = [check for check in (self.input, self.output) if check is not None]
        if not given or not all(callable(check) or isinstance(check, Noul) for check in given):
            raise UsageError("Guard takes input= or output=, each a function of a text or a Noul.")
        self.streams = self.output is None

    async def wrap_model(self, request: ModelCall, proceed: ToModel) -> ModelReply:
        if request.purpose not in ("turn", "side"):
            return await proceed(request)
        if self.input and request.new:
            earlier, new = request.messages[: -request.new], request.messages[-request.new :]
            new = self._without_refused(new)
            request = replace(request, messages=[*earlier, *new], new=len(new))
            said = "\n\n".join(m.text for m in await request.files_as_text(new))
            await self._require(self.input, said, request, proceed, "input")
        reply = await proceed(request)
        if self.output:
            await self._require(self.output, reply.message.text, request, proceed, "output")
            unchecked = {"reasoning_content": None}
            reply = replace(reply, message=reply.message.model_copy(update=unchecked))
        return reply

    def _without_refused(self, history: Sequence[Message]) -> list[Message]:
        """A client that keeps its own history sends again what was refused."""
        marked = (
            m.model_copy(update={"source": "refusal"})
            if (m.role, m.text) == ("assistant", self.reply)
            else m
            for m in history
        )
        return without_refusals([*marked])

    async def _require(
        self, check: Check, text: str, request: ModelCall, proceed: ToModel, side: str
    ) -> None:
        if not text.strip():
            return
        if isinstance(check, Noul):
            asked = request_for(text, {side: check})
            known = {name: getattr(request, name) for name in ("caller", "salt", "files_as_text")}
            judged = await proceed(replace(asked, model=self.model or request.model, **known))
            answer = Evaluation.model_validate_json(judged.message.content).answers[side]
            has_passed = isinstance(answer, NoulAnswer) and answer.noul >= self.threshold
        else:
            has_passed = bool(await invoke(check, text))
        if not has_passed:
            raise Refused(self.reply)
