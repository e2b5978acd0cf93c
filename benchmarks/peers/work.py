"""What each contender does. They import this from environments of their own, so it is plain."""

import json
import time

QUESTION, WARM_UP = "How much is tea?", 10
SHORT, LONG = 20, 1_020


def words(question):
    return [f"word{n} " for n in range(LONG if "at length" in question else SHORT)]


async def price(item: str) -> str:
    """Look up a price."""
    return f"{item} costs 5"


async def stock(item: str) -> str:
    """Look up the stock."""
    return f"3 of {item} are left"


async def report_cpu(message, count):
    """Print the CPU seconds of `await message(session)`, which gives the streamed text."""
    for number in range(WARM_UP + count):
        if number == WARM_UP:
            began = time.process_time()
        assert "word19" in await message(f"s{number}")
    print(json.dumps((time.process_time() - began) / count))
