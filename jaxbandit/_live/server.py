"""A recommender over HTTP, in the protocol of Azure Personalizer: Rank, Reward and Activate."""

import asyncio
import logging
import os
import secrets
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import orjson
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.requests import Request as Call
from starlette.responses import Response
from starlette.routing import Route

from .._logs.visits import MAX_NAME, as_json
from .recommender import Ranking, Recommender, Request, checked_id

MAX_BODY, MAX_ACTIONS, FULL_BATCH = 2**20, 50, 64

PREFIXES = "/personalizer/v1.0", "/personalizer"
KEY_HEADER, KEY_FILE = "Ocp-Apim-Subscription-Key", "key"
CODES = {401: "InvalidApiAccess", 404: "ResourceNotFound", 503: "InternalServerError"}
"""By the status. Any other is a BadRequest."""


class Batches:
    """Calls that arrive together are made as one, in the event loop's own thread.

    While it waits for the disk, the next requests gather in their sockets. A second thread would
    fight this one for the interpreter at each row that it writes.
    """

    def __init__(self, call: Callable[[Sequence[Any]], Sequence[Any]], status: int) -> None:
        self._call, self._status = call, status
        self._waiting: list[tuple[Any, asyncio.Future[Any]]] = []

    async def __call__(self, argument: Any) -> Any:
        loop = asyncio.get_running_loop()
        if not self._waiting:
            loop.call_soon(self._flush)
        self._waiting.append((argument, future := loop.create_future()))
        if isinstance(answer := await future, Exception):
            raise HTTPException(503 if isinstance(answer, OSError) else self._status, str(answer))
        return answer

    def _flush(self, seen: int = 0) -> None:
        # A write costs as much as several requests, so it waits while more are still coming in.
        if seen < len(self._waiting) < FULL_BATCH:
            asyncio.get_running_loop().call_soon(self._flush, len(self._waiting))
            return
        (arguments, futures), self._waiting = zip(*self._waiting, strict=True), []
        try:
            answers = self._call(arguments)
        except Exception:
            logging.getLogger(__name__).exception("The folder could not be written.")
            answers = [OSError("Nothing was recorded: see the server's log.")] * len(futures)
        for future, answer in zip(futures, answers, strict=True):
            if not future.cancelled():
                future.set_result(answer)


def application(shop: Recommender, key: str) -> Starlette:
    """Nothing is answered before it is on disk."""
    decide, notify = Batches(shop._rank, 409), Batches(shop._notify, 404)

    async def rank(request: Call) -> Response:
        body = await _body(request)
        offered, excluded = _actions(body)
        texts = as_json(_field(body, "contextFeatures", list), offered, orjson.dumps)
        name = checked_id(id) if (id := _field(body, "eventId", str)) else None
        ranking = await decide(Request(*texts, name, None, _field(body, "deferActivation", bool)))
        return _json(_answer(ranking, [id for id, _ in offered], excluded), 201)

    async def reward(request: Call) -> Response:
        value = (await _body(request)).get("value")
        await notify(shop._notice("reward", request.path_params["id"], value))
        return Response(status_code=204)

    async def activate(request: Call) -> Response:
        await notify(shop._notice("activated", request.path_params["id"]))
        return Response(status_code=204)

    def guarded(handler: Callable[[Call], Awaitable[Response]]) -> Any:
        async def endpoint(request: Call) -> Response:
            given = request.headers.get(KEY_HEADER, "").encode("latin-1")
            if not secrets.compare_digest(given, key.encode()):
                raise HTTPException(401, f"Send the server's key in the header {KEY_HEADER}.")
            return await handler(request)

        return endpoint

    paths = {"/rank": rank} | {f"/events/{{id:path}}/{x.__name__}": x for x in (reward, activate)}
    routes = [
        Route(x + path, guarded(paths[path]), methods=["POST"]) for path in paths for x in PREFIXES
    ]
    errors = dict.fromkeys((HTTPException, ValueError, ClientDisconnect), _refusal)
    return Starlette(routes=routes, exception_handlers=errors)


def key_for(folder: Path) -> tuple[str, str]:
    """The key and where it is from. A new one is kept in a file that only its owner can read."""
    if key := os.environ.get("JAXBANDIT_KEY", "").strip():
        return key, "JAXBANDIT_KEY"
    if not (path := folder / KEY_FILE).exists():
        with open(path, "x", opener=partial(os.open, mode=0o600)) as file:
            print(secrets.token_hex(16), file=file, flush=True)
            os.fsync(file.fileno())
    if not (key := path.read_text("utf-8-sig").strip()):
        raise ValueError(f"{path} is empty. Write a key in it, or delete it to get a new one.")
    return key, str(path)


async def _body(request: Call) -> dict[str, Any]:
    too_large = HTTPException(413, f"A body may have {MAX_BODY:,} bytes.")
    if int(request.headers.get("content-length", 0)) > MAX_BODY:
        raise too_large
    received = bytearray()
    async for chunk in request.stream():
        received += chunk
        if len(received) > MAX_BODY:
            raise too_large
    try:
        body = orjson.loads(received)
    except ValueError as error:
        raise ValueError(f"The body is not JSON: {error}.") from None
    if not isinstance(body, dict):
        raise ValueError("The body must be a JSON object.")
    return body


def _field(body: dict[str, Any], name: str, kind: type) -> Any:
    """One that is absent or null is empty."""
    if not isinstance(value := body.get(name), kind | None):
        words = {list: "an array", str: "a string", bool: "true or false"}[kind]
        raise ValueError(f"{name} must be {words}, but is {value!r:.60}.")
    return kind() if value is None else value


def _actions(body: dict[str, Any]) -> tuple[list[tuple[str, Any]], list[str]]:
    """Those on offer with their features, and the ids of those that are excluded."""
    actions, barred = _field(body, "actions", list), _field(body, "excludedActions", list)
    if not 0 < len(actions) <= MAX_ACTIONS:
        raise ValueError(f"Send from 1 to {MAX_ACTIONS} actions, and not {len(actions):,}.")
    ids: Any = [action.get("id") if type(action) is dict else None for action in actions]
    if {*map(type, ids)} != {str} or not all(ids) or max(map(len, ids)) > MAX_NAME:
        raise ValueError(f"Each action needs an id, which is text of 1 to {MAX_NAME} characters.")
    if len(set(ids)) < len(ids):
        raise ValueError("Two actions have one id. Give each its own.")
    offered = [(x["id"], x.get("features")) for x in actions if x["id"] not in barred]
    if not offered:
        raise ValueError("Every action is excluded, so there is none to choose.")
    return offered, [id for id in ids if id in barred]


def _answer(ranking: Ranking, ids: list[str], excluded: list[str]) -> dict[str, Any]:
    """The chosen action, the others from the likeliest down, and then the excluded."""
    chances, order = ranking.chances.tolist(), (-ranking.chances).argsort(kind="stable").tolist()
    order.remove(ranking.action)
    listed = [{"id": ids[x], "probability": chances[x]} for x in (ranking.action, *order)]
    listed += [{"id": id, "probability": 0.0} for id in excluded]
    return {"ranking": listed, "eventId": ranking.name, "rewardActionId": ids[ranking.action]}


def _json(content: Any, status: int) -> Response:
    return Response(orjson.dumps(content), status, media_type="application/json")


async def _refusal(_: Call, error: Exception) -> Response:
    known = isinstance(error, HTTPException)
    status, message = (error.status_code, error.detail) if known else (400, str(error))
    return _json({"error": {"code": CODES.get(status, "BadRequest"), "message": message}}, status)
