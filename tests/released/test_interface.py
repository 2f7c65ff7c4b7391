"""All that the release offered is still there. Additions pass; removals and new defaults fail."""

import json

import pytest

from . import snapshot

RELEASED = json.loads((snapshot.STORED / "interface.json").read_text())
POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")


def broken_calls(released, current):
    """Each way in which a call that suited the released arguments could now fail or differ."""
    now = {name: (place, kind, default) for place, (name, kind, default) in enumerate(current)}
    for place, (name, kind, default) in enumerate(released):
        if name not in now:
            yield f"{name} is gone"
            continue
        new_place, new_kind, new_default = now.pop(name)
        if new_kind != kind and (kind, new_kind) != ("KEYWORD_ONLY", "POSITIONAL_OR_KEYWORD"):
            yield f"{name} was {kind} and is {new_kind}"
        elif kind in POSITIONAL and new_place != place:
            yield f"{name} has moved"
        if default not in (None, new_default):
            yield f"{name} defaulted to {default} and defaults to {new_default}"
    for name, (_, kind, default) in now.items():
        if default is None and not kind.startswith("VAR_"):
            yield f"{name} is new and has no default"


def test_every_name_and_attribute_is_there():
    assert set(RELEASED["names"]) - set(snapshot.names()) == set()


def test_every_call_means_what_it_meant():
    current = snapshot.signatures()
    assert RELEASED["signatures"].keys() - current.keys() == set()
    assert [
        f"{name}: {fault}"
        for name, released in RELEASED["signatures"].items()
        for fault in broken_calls(released, current[name])
    ] == []


def test_every_status_keeps_its_bit():
    assert RELEASED["statuses"].items() - snapshot.statuses().items() == set()


def test_every_flag_keeps_its_default():
    assert RELEASED["flags"].items() - snapshot.flags().items() == set()


def test_every_json_key_file_and_column_is_written(tmp_path):
    assert set(RELEASED["output_keys"]) - set(snapshot.output_keys(tmp_path)) == set()


STATE, RATE = ["state", POSITIONAL[1], None], ["rate", POSITIONAL[1], "0.05"]


@pytest.mark.parametrize(
    ("current", "faults"),
    [
        ([STATE, RATE, ["link", "KEYWORD_ONLY", "None"]], []),
        ([STATE], ["rate is gone"]),
        ([STATE, ["link", POSITIONAL[1], "None"], RATE], ["rate has moved"]),
        ([STATE, RATE, ["link", "KEYWORD_ONLY", None]], ["link is new and has no default"]),
        ([STATE, [*RATE[:2], "0.1"]], ["rate defaulted to 0.05 and defaults to 0.1"]),
        (
            [STATE, ["rate", "KEYWORD_ONLY", "0.05"]],
            ["rate was POSITIONAL_OR_KEYWORD and is KEYWORD_ONLY"],
        ),
    ],
)
def test_the_comparison_of_arguments_tells_additions_from_breaks(current, faults):
    assert list(broken_calls([STATE, RATE], current)) == faults
