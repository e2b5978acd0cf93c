import asyncio

from office import mail
from workflows.provision import provision

from outlast import Question, ask, request_approval, sleep, workflow

SYSTEMS = ("mail", "chat", "wiki")


@workflow
async def onboard(email: str, manager: str, director: str) -> list[str]:
    """See a new colleague through their first weeks. Gives the systems that they can use."""
    handles = [await provision.start(email, system) for system in SYSTEMS]
    systems = list(await asyncio.gather(*(handle.result() for handle in handles)))

    await sleep("3d")
    if await approved_by_one_of([manager, director], email):
        systems.append(await provision(email, "production"))

    await sleep("14d")
    answers = await ask(
        [
            Question(id="mood", question="How were your first weeks?", options=["good", "rough"]),
            Question(id="missing", question="Is anything missing?", skippable=True),
        ]
    )
    await mail(manager, f"{email} found it {answers['mood']}. {answers['missing'] or ''}".strip())
    return systems


async def approved_by_one_of(approvers: list[str], email: str) -> bool:
    """Each has two days, and then the question goes to the next."""
    for approver in approvers:
        await mail(approver, f"May {email} reach production?")
        decision = await request_approval(
            topic="access",
            title=f"Production access for {email}",
            payload={"approver": approver},
            timeout="2d",
        )
        if not decision.timed_out:
            return decision.status == "approved"
    return False
