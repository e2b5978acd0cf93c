"""A batch under a cap: `outlast run classify --wait`. If it runs out, raise the cap and retry."""

import asyncio
from collections import Counter

from outlast import ambient, progress, step, workflow
from outlast.flow import Limits

LABELS = ("billing", "bug", "other")
PAGE = 100
SAMPLES = ("I was charged twice.", "The export button crashes.", "Are you hiring?")


@step(effect="read")
def tickets(start: int, end: int) -> dict[int, str]:
    """This stands for a query of your help desk."""
    return {number: SAMPLES[number % len(SAMPLES)] for number in range(start, end)}


@step(effect="read")
async def label(number: int, text: str) -> str:
    reply = await ambient.ai.chat.completions.create(
        model="classifier",
        messages=[
            {"role": "system", "content": f"Answer with one of: {', '.join(LABELS)}."},
            {"role": "user", "content": text},
        ],
    )
    word = (reply.unwrap().choices[0].message.content or "").strip(" .\n").lower()
    return word if word in LABELS else "unclear"


@workflow(priority="low", limits=Limits(cost=5))
async def classify(count: int = 5_000) -> dict[str, int]:
    """Count the tickets of each kind."""
    kinds = Counter[str]()
    for start in range(0, count, PAGE):
        page = await tickets(start, min(start + PAGE, count))
        kinds.update(await asyncio.gather(*(label(*ticket) for ticket in page.items())))
        progress(done=kinds.total(), total=count, note="tickets")
    return dict(kinds)
