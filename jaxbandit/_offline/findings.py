"""An analysis in plain words, from what `Analysis.to_dict` gives."""

from functools import reduce
from typing import Any

import numpy as np

from .._logs.columns import side_names
from .._logs.labels import listed
from .._logs.visits import CONSTANT

Results = dict[str, Any]

MAX_SENTENCES = 5
"""About single arms, on any one subject. The tables hold them all."""


def side_labels(results: Results) -> dict[str, list[Any]]:
    """The name and the labels of each side of a context."""
    return {x: results[f"{x}_labels"] for x in side_names(results["estimate"].ndim - 1)}


def headlines(results: Results) -> list[str]:
    """Each arm's average effect, and who should get which arm."""
    effects = [effect for effect in results["effects"] if np.isfinite(effect["stderr"])]
    unknown = [effect["arm"] for effect in results["effects"] if not np.isfinite(effect["stderr"])]
    if len(effects) > MAX_SENTENCES:
        effects.sort(key=lambda effect: effect["p_value"])
    lines = [_about_effect(results, effect) for effect in effects[:MAX_SENTENCES]]
    if rest := [effect["arm"] for effect in effects[MAX_SENTENCES:]]:
        lines.append(f"The effect of arm {listed(rest)} is less clear than those.")
    if unknown:
        baseline = results["effects"][0]["baseline"]
        lines.append(f"There is no interval for arm {listed(unknown)} against arm {baseline!r}.")
    return lines + [_about_share(share) for share in results["allocation"][:MAX_SENTENCES]]


def details(results: Results) -> list[str]:
    """Where the arms respond differently, and whether a learnt policy would have done better."""
    learnt = [x for x in results["policy_leads"] if x["policy"] == "learnt"]
    learning = [_about_learning(results, lead) for lead in learnt]
    if results["shared"]:
        return [*_about_lift(results), _about_shared(results), *learning]
    differences = results["differences"] if results["row_labels"] else []
    found = [x for x in differences if x["discovery"].any()]
    unknown = [x["arm"] for x in differences if not np.isfinite(x["stderr"]).any()]
    alike = [x["arm"] for x in differences if not x["discovery"].any() and x["arm"] not in unknown]
    lines = [_about_difference(results, difference) for difference in found[:MAX_SENTENCES]]
    for arms, sentence in (
        ([x["arm"] for x in found[MAX_SENTENCES:]], "{} respond differently to some entries too."),
        (alike, "No entry of the context was found to matter differently under {}."),
        (unknown, "The log does not show whether {} respond differently to the context."),
    ):
        if arms:
            each = f"each of {listed(arms)}," if len(arms) > 1 else repr(arms[0])
            lines.append(sentence.format(f"{each} and {differences[0]['baseline']!r}"))
    return lines + _about_lift(results) + learning


def rounded(value: float, stderr: float) -> str:
    """A number to the second digit of its standard error."""
    if not np.isfinite(value):
        return "none"
    if not 1e-7 < stderr < 1e9:
        return f"{value:.4g}"
    return f"{value:z,.{max(0, 1 - int(np.floor(np.log10(stderr))))}f}"


def _about_effect(results: Results, effect: Results) -> str:
    outcome = "cost" if results["minimise"] else "reward"
    sentence = (
        f"On average arm {effect['arm']!r} changes the {outcome} by "
        f"{_interval(results, effect, exact=True)} against arm {effect['baseline']!r}."
    )
    if results["link"] == "identity":
        return sentence
    on_link = _interval(results, effect["on_link_scale"], exact=True)
    return f"{sentence} On the {results['link']} scale that is {on_link}."


def _about_share(share: Results) -> str:
    traits = [f"{side} {', '.join(share[side])}" for side in ("high", "low") if share[side]]
    return (
        f"Arm {share['arm']!r} looks best for {share['share']:.0%} of rounds, and clearly so for "
        f"{share['clear_share']:.0%}"
        + f": above all, those with {'; and '.join(traits)}" * bool(traits)
        + "."
    )


def _about_lift(results: Results) -> list[str]:
    if not (lift := results["lift"]):
        return []
    if not np.isfinite(lift["stderr"]):
        return ["The log does not show what the policy that ran earned against a uniform choice."]
    outcome = "cost" if results["minimise"] else "reward"
    sentence = (
        f"Against a uniform choice, the policy that ran changed the {outcome} by "
        f"{_interval(results, lift)} a round. That is {_interval(results, lift['total'])} in all "
        f"{lift['rounds']:,} rounds."
    )
    return [" ".join([sentence, *lift["warnings"][:1]])]


def _greatest(results: Results, sizes: np.ndarray) -> tuple[tuple[Any, ...], str, str]:
    """The place of the greatest size, its labels, and the words for its scale."""
    place = np.unravel_index(np.argmax(sizes), sizes.shape)
    sides = side_labels(results).values()
    entry = ", ".join(str(side[x]) for side, x in zip(sides, place[-len(sides) :], strict=True))
    scale = "" if results["link"] == "identity" else f", on the {results['link']} scale"
    return place, f"({entry})", scale


def _about_shared(results: Results) -> str:
    """Features have units of their own, so this goes by standard errors. What works with what
    comes before what works for all."""
    sides = ([int(x != CONSTANT) for x in side] for side in side_labels(results).values())
    varying = reduce(np.add.outer, sides)
    found = results["discovery"] & (varying > 0)
    if not found.any():
        return "No entry of the shared matrix was found to matter."
    pairs = found & (varying > 1)
    sizes = np.where(
        pairs if pairs.any() else found, abs(results["estimate"]) / results["stderr"], -1
    )
    place, entry, scale = _greatest(results, sizes)
    return (
        f"{found.sum()} of the shared matrix's {found.size} entries were found to matter. The "
        f"clearest{' pair' * bool(pairs.any())} is {entry}, where each unit adds "
        f"{_interval(results, results, place)}{scale}."
    )


def _about_difference(results: Results, difference: Results) -> str:
    found = difference["discovery"]
    place, entry, scale = _greatest(results, np.where(found, abs(difference["estimate"]), -1))
    return (
        f"{difference['arm']!r} and {difference['baseline']!r} respond differently to "
        f"{found.sum()} of the {found.size} entries. The largest difference is at {entry}, "
        f"where each unit adds {_interval(results, difference, place)} to the lead of "
        f"{difference['arm']!r}{scale}."
    )


def _about_learning(results: Results, value: Results) -> str:
    start, lead = "A policy learnt from the first half of the log", value["doubly_robust"]
    if value["warnings"] or not np.isfinite(lead["stderr"]):
        return f"{start} cannot be compared with the one that ran."
    higher, lower = ("worse", "better") if results["minimise"] else ("better", "worse")
    outcome = higher if lead["low"] > 0 else lower if lead["high"] < 0 else None
    change = "Its cost differs by" if results["minimise"] else "Its lead is"
    return (
        f"{start} would have done {outcome or 'neither clearly better nor worse'} in the second "
        f"half than the one that ran. {change} {_interval(results, lead)} a round."
    )


def _interval(
    results: Results, columns: Results, place: tuple[Any, ...] = (), exact: bool = False
) -> str:
    """An estimate with its interval; if `exact`, with one more digit and its standard error."""
    value, stderr, low, high = (
        float(np.asarray(columns[name])[place]) for name in ("estimate", "stderr", "low", "high")
    )
    value, error, low, high = (
        rounded(number, stderr / 10 if exact else stderr) for number in (value, stderr, low, high)
    )
    detail = f"standard error {error}; " * exact
    return f"{value} ({detail}{100 * results['level']:g}% interval {low} to {high})"
