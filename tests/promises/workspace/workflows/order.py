import asyncio

from outlast import request_approval, step, uuid, wait_for_hook, workflow


@step
async def reserve(item: str) -> str:
    return f"{item} is reserved"


@workflow
async def order(item: str) -> list[object]:
    reserved = await reserve(item)
    decision, paid = await asyncio.gather(
        request_approval(title="Ship it?", payload={"id": str(uuid())}), wait_for_hook("paid", int)
    )
    return [reserved, decision.status, paid]
