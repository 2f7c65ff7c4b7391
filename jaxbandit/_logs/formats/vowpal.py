"""Vowpal Wabbit's logs of one choice among several: DSJSON, and the text of `--cb_adf`."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from itertools import groupby
from typing import IO, Any

import numpy as np

from ..columns import Options
from ..log import Log
from ..visits import Visit, Visits, as_json
from .arrays import Arrays
from .named import Named

SAMPLED_CHARACTERS = 2**20

NUMBER = r"[-+]?[\d.]+(?:[eE][-+]?\d+)?"
SIGNS = {
    "--ccb_explore_adf": r'^ccb \w+[^,;\n]*\||^ *\{.*"_(?:slots|outcomes)"\s*:',
    "--slates": r"^slates \w+[^,;\n]*\|",
    "--cats": rf'^ca {NUMBER}:|^ *\{{.*"_label_ca"\s*:',
    "DSJSON": r'^ *\{.*"c"\s*:\s*\{.*"_multi"\s*:',
    "--json": r'^ *\{.*"_(?:multi|label)"\s*:',
    "--cb_adf": rf"^ *shared +\||^ *\w+:{NUMBER}:{NUMBER} [^|\n]*\|.*\n *(?:\||\n)",
    "--cb": rf"\A\s*\w+:{NUMBER}:{NUMBER} [^|\n]*\|",
    "plain labels": rf"\A\s*(?:{NUMBER}(?::{NUMBER})?[ ,]+)+\S*\|",
}
"""What shows each format. The first that is found decides."""

Event = tuple[Any, list[tuple[Any, Any]], int, float, float, float]
"""The user, the items, the action, the cost, the propensity and the chance of not being logged."""


def format_of(text: IO[str]) -> str | None:
    """The name of a text's format, if it is one of Vowpal Wabbit's."""
    text.seek(0)
    top = text.read(SAMPLED_CHARACTERS)
    if re.match(r'\s*\[\s*\{\s*"', top):
        raise ValueError(
            "This is a JSON array. DSJSON has one event on each line, with no brackets around "
            "them or commas between. Save any other records as a table."
        )
    if not re.search(r'\A[^\n]*\||^ *\{\s*"', top.lstrip(), re.MULTILINE):
        return None
    return next((name for name, sign in SIGNS.items() if re.search(sign, top, re.MULTILINE)), None)


class Vowpal(Arrays):
    """A `Table` of the events that have a label. A reward is minus the cost."""

    def __init__(self, text: IO[str], kind: str, options: Options) -> None:
        if kind not in ("DSJSON", "--cb_adf"):
            raise ValueError(
                f"This is Vowpal Wabbit's format for {kind}. Only its logs of one choice among "
                "several actions can be read: DSJSON and --cb_adf."
            )
        self.options, self._counts = options._replace(any_arms=True), Counter[str]()
        self._kept: list[float] = []
        text.seek(0)
        visits = Visits(self._visits(text, kind))
        # Thinning all events to one chance of being logged takes the place of weighting them.
        chances = min(self._kept, default=1) / np.array(self._kept)
        drawn = np.random.default_rng(0).random(len(chances)) < chances
        self._counts[_THINNED] = int(np.sum(~drawn))
        kept = (visit for visit, taken in zip(visits, drawn, strict=True) if taken)
        self._named = Named((x._replace(row=row) for row, x in enumerate(kept, 1)), options)
        super().__init__(self._named.columns | {"context": self._named}, self.options)

    def annotate(self, log: Log) -> None:
        """Tell a log its names and its offers, and what was left out."""
        self._named.annotate(log)
        log.skipped += self._counts[_BAD]
        for words, count in (+self._counts).items():
            (log.warnings if words in (_BAD, _IMITATED) else log.notes).append(words.format(count))

    def _visits(self, text: IO[str], kind: str) -> Iterator[Visit]:
        lines, read = enumerate(map(str.strip, text), 1), self._of_json
        blocks = ([line] for line in lines if line[1])
        if kind == "--cb_adf":
            blocks = (list(x) for filled, x in groupby(lines, lambda line: bool(line[1])) if filled)
            read = _of_text
        for block in blocks:
            try:
                if (event := read([line for _, line in block])) is None:
                    self._counts[_UNLABELLED] += 1
                    continue
                visit, dropped = _checked(event)
            except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
                self._counts[_BAD] += 1
                if self.options.skip_bad_rows:
                    continue
                cause = f"it has no {error}" if isinstance(error, KeyError) else str(error)
                raise ValueError(
                    f"The event at line {block[0][0]} is not {kind}: {cause.rstrip('.')}. Correct "
                    "it, or leave such events out with skip_bad_rows=True."
                ) from None
            self._kept.append(1 - dropped)
            yield visit

    def _of_json(self, lines: list[str]) -> Event | None:
        event = json.loads(lines[0]) if lines[0].startswith("{") else {}
        if event.get("_skipLearn") or event.keys().isdisjoint(("_label_cost", "_labelIndex")):
            return None
        cost, shared = event["_label_cost"], event["c"]
        self._counts[_IMITATED] += event.get("_original_label_cost", cost) != cost
        items = [_unwrapped(*pair) for pair in enumerate(shared.pop("_multi"))]
        # Personalizer wrapped what its clients sent, and `jaxbandit serve` does not.
        user = shared["FromUrl"] if shared.keys() == {"FromUrl"} else shared
        chances = event["_label_probability"], event.get("pdrop", 0)
        return user, items, event["_labelIndex"], cost, *chances


def _unwrapped(place: int, item: dict[str, Any]) -> tuple[Any, Any]:
    wrapped = item.keys() - {"j"} == {"_tag", "i"}
    return item.get("_tag", place), item.get("j", {}) if wrapped else item


def _of_text(lines: list[str]) -> Event | None:
    user, items, labels = {}, [], []
    for line in lines:
        head, bar, body = line.partition("|")
        if not bar:
            raise ValueError(f"{line!r:.40} has no | before its features")
        words = head.split()
        if words[:1] == ["shared"]:
            user = _namespaces(body)
            continue
        tag = (
            words.pop().lstrip("'") if words and not re.fullmatch(r"\w+(:\S*)+", words[-1]) else ""
        )
        labels += [(len(items), *map(float, word.split(":")[1:])) for word in words]
        items.append((tag or len(items), _namespaces(body)))
    if labels and [len(label) for label in labels] != [3]:
        raise ValueError("it needs one label, action:cost:probability, and a blank line after it")
    return (user, items, *labels[0], 0.0) if labels else None


def _namespaces(body: str) -> dict[str, Any]:
    """A namespace's name touches its bar, and may have a factor as a feature has a value."""
    found: dict[str, Any] = {}
    for part in body.split("|"):
        space, *words = re.split(r"\s+", part.rstrip())
        space, _, factor = space.partition(":")
        features = found.setdefault(space, {}) if space else found
        for place, word in enumerate(words):
            name, _, value = word.partition(":")
            name = name or f"[{place}]"
            features[name] = features.get(name, 0) + float(value or 1) * float(factor or 1)
    return found


def _checked(event: Event) -> tuple[Visit, float]:
    user, items, action, cost, propensity, dropped = event
    if action not in range(len(items)):
        raise ValueError(f"it plays action {action!r} of {len(items)}, counting from 0")
    if not (0 < float(propensity) <= 1 and 0 <= float(dropped) < 1 and abs(float(cost)) < np.inf):
        raise ValueError(f"it has cost {cost}, probability {propensity} and pdrop {dropped}")
    texts = as_json(user, items)
    return Visit(0, *texts, int(action), 0 - float(cost), float(propensity)), float(dropped)


_BAD = "Skipped {:,} bad events. Unless they are bad at random, that biases the results."
_UNLABELLED = "{:,} records have no label, or are marked not to be learnt from. They are left out."
_THINNED = "Some events had a higher pdrop, so {:,} of the others are left out at random to match."
_IMITATED = (
    "In {:,} events the cost is not the one that was seen, as in apprentice mode, where it only "
    "says whether the choice matched your own. Keep to the events that were served online."
)
