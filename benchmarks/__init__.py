"""Benchmarks. See docs/benchmarks.md."""

import asyncio
import multiprocessing
from concurrent.futures import ProcessPoolExecutor


def alone(measure, *arguments):
    """Take a measurement in a process of its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_call, measure, *arguments).result()


def _call(measure, *arguments):
    return asyncio.run(measure(*arguments))
