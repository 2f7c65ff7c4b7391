"""`jaxbandit serve`."""

# One line for each option reads best.
# ruff: noqa: E501

import signal
import socket
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from .._live.recommender import Recommender
from .common import bad_input_exits, option

GRACE = 10
"""Seconds that requests under way get to finish, once the server is told to stop."""


def serve_command(
    folder: Annotated[Path, typer.Argument(help="The recommender's folder, which is made or resumed.", metavar="FOLDER")],
    port: Annotated[int, option("With 0, any that is free.", "N")] = 8000,
    host: Annotated[str, option("The address to listen on. There is no TLS, so put a proxy before any other.", "ADDRESS")] = "127.0.0.1",
    wait: Annotated[float | None, option("How long a decision waits for its reward. At first 600.", "SECONDS")] = None,
    default_reward: Annotated[float | None, option("What it gets if none comes. At first 0.", "X")] = None,
    link: Annotated[str | None, option("For a new folder: logit, the default, for rewards from 0 to 1; identity for any; log for counts.", "NAME")] = None,
    start_from: Annotated[Path | None, option("A log or a folder for a new folder to learn from first.", "LOG")] = None,
) -> None:  # fmt: skip
    """Serve a recommender to clients of Rank and Reward. The key is JAXBANDIT_KEY, or else in FOLDER/key."""
    with bad_input_exits():
        if not (find_spec("starlette") and find_spec("uvicorn")):
            raise ValueError('The server needs its extra: pip install "jaxbandit[serve]".')
        import uvicorn

        from .._live.server import application, key_for

        if not 0 <= port < 2**16:
            raise ValueError(f"--port must be from 0 to 65535, but is {port}.")
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        with (
            socket.create_server((host, port), family=family) as listener,
            Recommender(folder, wait=wait, default_reward=default_reward, link=link, start_from=start_from) as shop,
        ):  # fmt: skip
            # Without this, an answer's body would wait for its headers to be acknowledged.
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            key, source = key_for(shop.folder)
            shop._warm_up()
            server = uvicorn.Server(
                uvicorn.Config(application(shop, key), log_level="warning", timeout_graceful_shutdown=GRACE)
            )  # fmt: skip
            # Uvicorn raises the signal again once it has stopped, and the folder is still to close.
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, server.handle_exit)
            address = f"[{host}]" if ":" in host else host
            typer.echo(
                f"Serving on http://{address}:{listener.getsockname()[1]} with the key in {source}"
            )
            server.run([listener])
            typer.echo(shop.summary())
