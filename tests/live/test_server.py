"""`jaxbandit serve` answers the official clients, refuses in their form, and loses nothing."""

import asyncio
import http.client
import json
import random
import re
import signal
import socket
import stat
import time
from pathlib import Path

import pytest

import jaxbandit as jb
from experiments import kills, serving
from jaxbandit._live import server

HOST, KEY = serving.HOST, serving.KEY
ACTIONS = [{"id": id, "features": [{"kind": id}]} for id in ("tea", '<b>"mug"</b>', "=pot/1")]
GOOD = {"contextFeatures": [{"device": "phone"}], "actions": ACTIONS}


@pytest.fixture(scope="module")
def port(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    with serving.started("jaxbandit", "serve", folder, "--port", 0) as (_, port):
        yield port


def post(port, path, body=b"", key=KEY, method="POST"):
    connection = http.client.HTTPConnection(HOST, port, timeout=60)
    body = json.dumps(body) if isinstance(body, dict) else body
    connection.request(method, f"/personalizer/{path}", body, {server.KEY_HEADER: key})
    answer = connection.getresponse()
    return answer.status, json.loads(answer.read() or "null")


def test_the_first_official_client_ranks_rewards_and_is_told_of_errors(port):
    from azure.cognitiveservices.personalizer import PersonalizerClient, models
    from msrest.authentication import CognitiveServicesCredentials

    client = PersonalizerClient(f"http://{HOST}:{port}", CognitiveServicesCredentials(KEY))
    client.config.proxies.use_env_settings = False
    actions = [models.RankableAction(**action) for action in ACTIONS]
    name = "a/b?c=%2F &'é/reward"
    asked = {"event_id": name, "excluded_actions": ["tea"], "defer_activation": True}
    answer = client.rank(models.RankRequest(actions=actions, **asked))
    assert (answer.event_id, answer.reward_action_id) == (name, answer.ranking[0].id)
    assert [x.probability for x in answer.ranking] == [0.5, 0.5, 0]
    assert answer.ranking[-1].id == "tea"
    client.events.activate(name)
    client.events.reward(name, 1)
    with pytest.raises(models.ErrorResponseException, match="BadRequest"):
        client.rank(models.RankRequest(actions=[]))


def test_the_second_official_client_does_too(port):
    from azure.ai.personalizer import PersonalizerClient
    from azure.core.credentials import AzureKeyCredential
    from azure.core.exceptions import ResourceNotFoundError

    address = f"http://{HOST}:{port}"
    client = PersonalizerClient(address, AzureKeyCredential(KEY), use_env_settings=False)
    for asked in (GOOD, GOOD | {"eventId": "c/d #é", "deferActivation": True}):
        answer = client.rank(asked)
        assert {x["id"] for x in answer["ranking"]} == {x["id"] for x in ACTIONS}
        client.activate(answer["eventId"])
        client.reward(answer["eventId"], {"value": 0.5})
    assert client.rank(asked) == answer and answer["eventId"] == "c/d #é"
    with pytest.raises(ResourceNotFoundError):
        client.activate("unknown")


REFUSED = {
    "not JSON": ("rank", b"{", 400, "not JSON"),
    "not an object": ("rank", b"[]", 400, "JSON object"),
    "nested": ("rank", b"[" * 10**5, 400, "not JSON"),
    "no actions": ("rank", {}, 400, "from 1 to 50 actions"),
    "many actions": ("rank", {"actions": [{"id": f"{i}"} for i in range(51)]}, 400, "not 51"),
    "no id": ("rank", {"actions": [{}]}, 400, "needs an id"),
    "one id twice": ("rank", {"actions": ACTIONS * 2}, 400, "one id"),
    "all excluded": ("rank", {"actions": ACTIONS[:1], "excludedActions": ["tea"]}, 400, "Every"),
    "many features": ("rank", GOOD | {"contextFeatures": [[1] * 1001]}, 400, "1,000 features"),
    "NaN": ("rank", GOOD | {"contextFeatures": [{"a": float("nan")}]}, 400, "not JSON"),
    "a wrong type": ("rank", GOOD | {"deferActivation": "no"}, 400, "true or false"),
    "a long id": ("rank", GOOD | {"eventId": "a" * 257}, 400, "1 to 256 characters"),
    "a long stream": ("rank", [b" " * 2**16] * 17, 413, "1,048,576 bytes"),
    "no value": ("events/a/reward", {}, 400, "must be a number"),
    "a huge value": ("events/a/reward", {"value": 1e300}, 400, "must be a number"),
    "a negative value": ("events/a/reward", {"value": -1}, 400, "the identity link"),
    "another path": ("multislot/rank", GOOD, 404, "Not Found"),
}


@pytest.mark.parametrize(("path", "body", "status", "words"), REFUSED.values(), ids=REFUSED)
def test_a_bad_request_is_refused_in_the_protocols_form(port, path, body, status, words):
    found, answer = post(port, path, body)
    assert found == status and words in answer["error"]["message"] and answer["error"]["code"]


@pytest.mark.parametrize("path", ["rank", "v1.0/events/a/reward", "events/a/activate"])
@pytest.mark.parametrize("key", ["", KEY[:-1], "é"])
def test_every_call_needs_the_key(port, path, key):
    assert post(port, path, GOOD, key)[0] == 401


def test_a_long_body_is_refused_before_it_is_sent(port):
    head = f"POST /personalizer/rank HTTP/1.1\r\nHost: a\r\n{server.KEY_HEADER}: {KEY}\r\n"
    with socket.create_connection((HOST, port), timeout=60) as connection:
        connection.sendall(f"{head}Content-Length: {10**9}\r\n\r\n".encode())
        assert connection.recv(100).startswith(b"HTTP/1.1 413")


def test_calls_that_arrive_together_are_one_and_fail_each_for_itself():
    calls = []

    def halves(numbers):
        calls.append(numbers)
        return [ValueError("odd") if x % 2 else x // 2 for x in numbers]

    async def together():
        batches = server.Batches(halves, 409)
        return await asyncio.gather(*map(batches, [2, 3, 4]), return_exceptions=True)

    first, second, third = asyncio.run(together())
    assert (calls, first, second.status_code, third) == ([(2, 3, 4)], 1, 409, 2)


def test_the_manuals_shop_is_served_with_a_key_of_its_own_to_a_clean_stop(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs" / "recommender.md").read_text()
    monkeypatch.setenv("no_proxy", HOST)
    random.seed(0)
    with serving.started("jaxbandit", "serve", tmp_path, "--port", 0, key="") as (process, port):
        key = (tmp_path / "key").read_text().strip()
        names = {"address": f"http://{HOST}:{port}", "key": key}
        exec(re.findall(r"```python\n(.*?)\nwith ", page, re.DOTALL)[0], names)
        for example in re.findall(r"```py\n(.*?)```", page, re.DOTALL):
            exec(example, names)
        for name, value in {"shown": 0.25, "unseen": 0.5}.items():
            post(port, "rank", GOOD | {"eventId": name, "deferActivation": True}, key)
            assert post(port, f"events/{name}/reward", {"value": value}, key) == (204, None)
        assert post(port, "events/shown/activate", key=key) == (204, None)
        assert post(port, "rank", {"actions": ACTIONS[:1], "eventId": "shown"}, key)[0] == 409
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 0 and "802 decisions" in process.stdout.read()
    assert len(key) == 32 and stat.S_IMODE((tmp_path / "key").stat().st_mode) == 0o600
    assert server.key_for(tmp_path)[0] == key

    later = time.time() + 600
    monkeypatch.setattr(time, "time", lambda: later)
    log = jb.read_log(tmp_path)
    assert log.rewards[800:].tolist() == [0.25] and "1 were never activated" in log.notes[-1]
    assert {"device=phone", "device=desktop"} & {*log.row_labels} and jb.analyze(log).lift.value > 0


def test_a_kill_under_load_loses_nothing(tmp_path):
    outcome = kills.serve_through(tmp_path, 1)
    assert outcome.rewards > 0 and outcome.lost == 0
