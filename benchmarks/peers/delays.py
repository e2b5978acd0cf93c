"""The delay that a server adds to a model's, for one client and under load."""

import asyncio
import os
import statistics
import time

import httpx2

from benchmarks.peers.contenders import Server
from benchmarks.peers.work import QUESTION

AT_ONCE = f"{QUESTION} Use no tools."
SAMPLES, FIRST_RATE, FASTER = 200, 10, 1.15


async def _seconds(http, server, text, until):
    began, seen, took = time.perf_counter(), b"", None
    response = await http.send(server.request(text), stream=True)
    async for piece in response.raise_for_status().aiter_bytes():
        if took is None and until in (seen := seen + piece):
            took = time.perf_counter() - began
    assert took
    return took


async def _median(server, until):
    async with httpx2.AsyncClient() as http:
        return statistics.median([await _seconds(http, server, AT_ONCE, until) for _ in range(40)])


async def first_token(server):
    model = Server("model", os.environ["MODEL_URL"])
    return await _median(server, b"word0") - await _median(model, b"word0")


async def capacity(server):
    """The most messages a second before the 99th percentile of added delay has doubled.

    Messages arrive at a steady rate, whether or not earlier ones have been answered. One slow
    sample can double a percentile, so the search ends only at two such rates in a row.
    """
    model_s_own = 2 * await _median(Server("model", os.environ["MODEL_URL"]), b"word19")

    async def worst(rate):
        async def later(number):
            await asyncio.sleep(number / rate)
            return await _seconds(http, server, QUESTION, b"word19") - model_s_own

        return sorted(await asyncio.gather(*map(later, range(SAMPLES))))[SAMPLES * 99 // 100 - 1]

    async with httpx2.AsyncClient(limits=httpx2.Limits(max_connections=None), timeout=120) as http:
        rate = carried = FIRST_RATE
        at_ease = await worst(rate)
        while rate < carried * FASTER**1.5:
            rate *= FASTER
            carried = rate if await worst(rate) < 2 * at_ease else carried
    return carried, at_ease
