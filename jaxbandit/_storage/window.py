"""A window for rewards: each decision waits so long for one, and then gets the default.

A reward that comes is only a notice. It counts once all earlier decisions are settled too, since
clicks come sooner than their absence, and would otherwise look commoner than they are.
"""

from collections.abc import Iterable

from .journal import UNSETTLED, Journal, noticed

SHOWN = f"(NOT {noticed('deferred')} OR {noticed('activated')})"
KNOWN = f"({noticed('reward')} AND {SHOWN})"
OPEN = f"(time + :wait > :now AND {UNSETTLED})"
DUE = f"decisions d WHERE id >= :first AND id < :open AND {UNSETTLED}"

FIRST_OPEN = f"SELECT id FROM decisions d WHERE id >= :open AND {OPEN} AND NOT {KNOWN} LIMIT 1"
RECEIVE = {
    "reward": f"""INSERT INTO notices SELECT NULL, id,
        CASE WHEN {noticed("reward")} THEN 'repeated' WHEN {OPEN} THEN 'reward' ELSE 'late' END,
        :now, :reward FROM decisions d WHERE id = :id""",
    "activated": f"""INSERT INTO notices SELECT NULL, id, 'activated', :now, NULL
        FROM decisions d WHERE id = :id AND {OPEN} AND NOT {SHOWN}""",
}
SETTLE = (
    f"""INSERT INTO notices SELECT NULL, id, CASE WHEN {SHOWN} THEN 'default' ELSE 'dropped' END,
        :now, NULL FROM {DUE} AND NOT {KNOWN}""",
    f"""INSERT INTO rewards SELECT NULL, id, :call, :now,
        coalesce((SELECT reward FROM notices n WHERE n.id = d.id AND kind = 'reward'), :default)
        FROM {DUE} ORDER BY id""",
)

COUNTED = {
    "default": "got the default reward",
    "dropped": "were never activated",
    "late": "rewards came too late",
    "repeated": "rewards were repeats",
}


class Window:
    """Decisions before `_first` are settled, and those before `_open` could be."""

    def __init__(self, journal: Journal) -> None:
        self._journal, self._first, self._open = journal, 0, 0

    def receive(self, now: float, notices: Iterable[tuple[str, int, float | None]]) -> None:
        """Record rewards and activations, each with its decision's id. The first in time counts."""
        given = {"now": now, "wait": self._journal.settings.wait}
        self._journal.write(
            *((RECEIVE[kind], [given | {"id": id, "reward": x}]) for kind, id, x in notices)
        )

    def settle(self, now: float, least: int = 1) -> None:
        """Fix the rewards up to the first decision that still waits, if there are `least`."""
        journal, settings = self._journal, self._journal.settings
        waiting = journal.rows(FIRST_OPEN, open=self._open, wait=settings.wait, now=now)
        self._open = waiting[0][0] if waiting else journal.decision_count()
        if self._open - self._first >= least:
            given = {"first": self._first, "open": self._open, "call": journal.last_call() + 1}
            given |= {"now": now, "default": settings.default_reward}
            journal.write(*((statement, [given]) for statement in SETTLE))
            self._first = self._open


def counted(journal: Journal) -> list[str]:
    """What the window has filled in or turned away, in words."""
    counts = journal.notice_counts()
    return [f"{counts[kind]:,} {words}" for kind, words in COUNTED.items() if counts[kind]]
