"""`jaxbandit serve` against a handler that does nothing, on the same framework."""

import asyncio
import json
import socket
import sys
import tempfile
import time
from contextlib import ExitStack
from importlib.metadata import version
from itertools import count

import numpy as np

from jaxbandit._core.files import write_text

from .. import serving
from ..tables import markdown, page_of

REPEATS, SECONDS, WAIT, CLICK_EVERY = 10, 3.0, 1, 10

AGE = 25_000
"""A younger learner takes its rewards in smaller lots, which cost more for each decision."""


def serve_nothing() -> None:
    """It does not even read the body."""
    import uvicorn
    from starlette.applications import Starlette
    from starlette.responses import Response
    from starlette.routing import Route

    async def nothing(_: object) -> Response:
        return Response(b'{"eventId": "a"}', 201)

    listener = socket.create_server((serving.HOST, 0))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    print("{}:{}".format(*listener.getsockname()), flush=True)
    app = Starlette(routes=[Route("/{path:path}", nothing, methods=["POST"])])
    uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])


def requests_a_second(port: int, bodies: list[bytes], turns: count) -> float:
    start = time.perf_counter()

    async def work(client: serving.Client, _: int) -> int:
        made = 0
        while time.perf_counter() - start < SECONDS:
            answer = await client.post("rank", bodies[(turn := next(turns)) % len(bodies)])
            if clicked := turn % CLICK_EVERY == 0:
                await client.post(f"events/{json.loads(answer)['eventId']}/reward", b'{"value": 1}')
            made += 1 + clicked
        return made

    return sum(asyncio.run(serving.with_clients(port, work))) / (time.perf_counter() - start)


def main() -> None:
    bodies, turns = serving.rank_bodies(2000), count()
    # The system's own temporary folder may be held in memory.
    with tempfile.TemporaryDirectory(dir=".") as folder, ExitStack() as servers:
        commands = {
            "an empty handler": ("experiments.benchmarks.server", "empty"),
            "`jaxbandit serve`": ("jaxbandit", "serve", folder, "--port", 0, "--wait", WAIT),
        }
        ports = [servers.enter_context(serving.started(*x))[1] for x in commands.values()]
        while next(turns) < AGE:
            requests_a_second(ports[1], bodies, turns)
        rates = np.array(
            [[requests_a_second(x, bodies, turns) for x in ports] for _ in range(REPEATS)]
        )
    ratios = rates[:, 1] / rates[:, 0]
    rows = [[name, f"{rate:,.0f}"] for name, rate in zip(commands, rates.mean(0), strict=True)]
    versions = " and ".join(f"{x} {version(x)}" for x in ("Starlette", "Uvicorn"))
    write_text(
        page_of(__file__),
        f"""# What the server costs

`python -m experiments.benchmarks.server`, on one machine, with {versions}.
{serving.CLIENTS} clients ask for a ranking of 20 items, which differ between requests, and
reward one in {CLICK_EVERY}. A window lasts {WAIT} s, so the time includes learning from every
decision, as well as the wait for the disk. The two servers take {REPEATS} turns of {SECONDS:g} s
each, after the first {AGE:,} decisions.

{markdown(["", "requests a second"], rows)}
The ratio is {ratios.mean():.2f}, and in single turns from {ratios.min():.2f} to {ratios.max():.2f}.
""",
    )


if __name__ == "__main__":
    serve_nothing() if sys.argv[1:] else main()
