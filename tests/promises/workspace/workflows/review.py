from pydantic import BaseModel

from outlast.blueprints import AppendRecord, Blueprint, CodeStep, End, Stage


class Draft(BaseModel):
    text: str = ""


async def propose(intent, access):
    access.state.update(Draft(text=intent))
    await access.storage.commit([AppendRecord(intent)])
    return verdict(await access.interaction.confirm("Publish it?"))


async def recover(saved, access):
    return verdict(saved.answer)


def verdict(answer):
    return "yes" if answer.confirmed else "no"


routes = {"yes": End("yes"), "no": End("no")}
steps = [CodeStep("propose", propose, recover=recover, routes=routes)]
stage = Stage(
    "draft",
    state=Draft,
    init=lambda id, intent: Draft(),
    entry="propose",
    steps=steps,
    routes=routes,
)
blueprint = Blueprint(name="review", entry="draft", stages=[stage])
