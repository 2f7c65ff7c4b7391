"""One matrix for all 80 items of a real recommender's log, which has only 38 clicks.

The Open Bandit Dataset was logged by ZOZO, Inc. on ZOZOTOWN. Cite Saito, Aihara, Matsutani and
Narita, arXiv 2008.07146. Its samples come with the package obp. With pandas installed, run

    python examples/open_bandit.py obd/random/all/all.csv obd/random/all/item_context.csv

It writes open_bandit.png and the folder open_bandit in the current folder.
"""

import sys

import numpy as np
import pandas as pd

import jaxbandit as jb
from jaxbandit import plots


def commonest(column: pd.Series, name: str, count: int) -> pd.Series:
    """Readable names for the commonest hashes. So few clicks cannot tell the rest apart."""
    hashes = column.value_counts().index[:count]
    return column.map({x: f"{name} {i}" for i, x in enumerate(hashes, 1)}).fillna(f"other {name}")


if len(sys.argv) != 3:
    sys.exit(__doc__)
shown, items = (pd.read_csv(path) for path in sys.argv[1:])
table = shown.merge(items, on="item_id", how="left")
table["user"] = commonest(table["user_feature_1"], "group", 1)
table["kind"] = commonest(table["item_feature_3"], "kind", 2)
table["feature 0"] = table["item_feature_0"]
roles = {"action": "item_id", "reward": "click", "time": "timestamp"}

clicks = table.groupby("item_id")["click"].sum()
print(f"Of {len(clicks)} items, {np.sum(clicks == 0)} got no click: none can be fitted by itself.")

# The played item's features are the columns, so every click informs the one matrix.
found = jb.analyze(
    table, rows=["user"], columns=["kind", "feature 0"], link="logit", shared=True, rank=1, **roles
)
print(found)
print(f"Finite intervals: {np.mean(np.isfinite(found.entries.stderr)):.0%}")
jb.write_report(found, "open_bandit")

# Any item has a click rate and an interval, whether or not it was ever shown.
# The last column is a number, which is left at 0.
users, kinds = np.eye(len(found.row_labels)), np.eye(len(found.column_labels))[:-1]
contexts = [np.outer(user, kind) for user in users for kind in kinds]
names = [str(label).removeprefix("kind=") for label in found.column_labels[:-1]]
labels = [f"{user}, {kind}" for user in found.row_labels for kind in names]
axes = plots.forest(found.predict(np.array(contexts)), labels, null=None)
axes.set_xlabel("click rate, with its 95% interval")
axes.figure.savefig("open_bandit.png", dpi=150)
