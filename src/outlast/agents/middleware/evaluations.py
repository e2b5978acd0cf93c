"""An evaluation passes through middleware as one model call, whose one message is the state."""

from collections.abc import Mapping

from outlast.agents.evaluation import TASK, Question, evaluate
from outlast.agents.middleware.interface import ModelCall
from outlast.agents.transcript import as_text
from outlast.core.codec import Json
from outlast.core.messages import Message
from outlast.core.secrets import masked
from outlast.models.bound import BoundModel
from outlast.models.interface import ModelReply


def request_for(state: Json, questions: Mapping[str, Question]) -> ModelCall:
    message = Message(role="user", content=as_text(masked(state)))
    return ModelCall(TASK, [message], purpose="evaluation", questions=questions)


async def reply_to(model: BoundModel, call: ModelCall) -> ModelReply:
    done = await evaluate(model, call.messages[-1].content, call.questions or {}, call.system)
    return ModelReply(Message(role="assistant", content=done.model_dump_json()), done.cost)
