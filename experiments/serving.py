"""A server in a process of its own on the loopback address, and clients that keep it busy."""

import asyncio
import json
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

from .recommender import visitors

KEY, HOST, CLIENTS = "a-key-for-trials", "127.0.0.1", 32


@contextmanager
def started(*arguments: Any, key: str = KEY) -> Iterator[tuple[subprocess.Popen[str], int]]:
    """A Python module that serves, with the port that it has announced."""
    command, environment = [sys.executable, "-m", *map(str, arguments)], {"JAXBANDIT_KEY": key}
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, env=os.environ | environment
    ) as server:
        try:
            assert server.stdout
            if not (address := re.search(rf"{HOST}:(\d+)", server.stdout.readline())):
                raise RuntimeError("The server did not start.")
            yield server, int(address[1])
        finally:
            server.kill()


def rank_bodies(count: int, items: int = 20) -> list[bytes]:
    """Visitors of a simulated shop, each with another list of items."""
    full = (visitor for visitor in visitors(0) if len(visitor.items) == items)
    return [
        json.dumps(
            {
                "contextFeatures": [visitor.user],
                "actions": [{"id": id, "features": [x]} for id, x in visitor.items.items()],
            }
        ).encode()
        for visitor in islice(full, count)
    ]


class Client:
    """One connection. A library's client would cost more than the server that it is to load."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer

    async def post(self, path: str, body: bytes) -> bytes:
        head = f"POST /personalizer/{path} HTTP/1.1\r\nHost: {HOST}\r\n"
        head += f"Ocp-Apim-Subscription-Key: {KEY}\r\nContent-Length: {len(body)}\r\n\r\n"
        self._writer.write(head.encode() + body)
        answer = await self._reader.readuntil(b"\r\n\r\n")
        if not answer.startswith(b"HTTP/1.1 20"):
            raise RuntimeError(answer.decode())
        length = re.search(rb"content-length: (\d+)", answer)
        return await self._reader.readexactly(int(length[1]) if length else 0)


async def with_clients(port: int, work: Any) -> list[Any]:
    """Run `work(client, number)` for each client at once."""

    async def one(number: int) -> Any:
        reader, writer = await asyncio.open_connection(HOST, port)
        try:
            return await work(Client(reader, writer), number)
        finally:
            writer.close()

    return await asyncio.gather(*map(one, range(CLIENTS)))
