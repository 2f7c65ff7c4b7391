"""Run a study only if its stored results are missing or are of other settings."""

import json
import sys
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

import jaxbandit as jb
from jaxbandit._core.files import json_text, write_text

from ..tables import RESULTS
from . import alternatives, bias, choosing, exploration, forgetting, limits, rate, tensors, variance
from . import reference as article
from .common import Row

STUDIES = (bias, variance, rate, exploration, alternatives, limits, choosing, forgetting, tensors)
QUICK_ARTICLE_REPS = 50


@dataclass(frozen=True)
class Results:
    """Where results are kept, and at what size the studies run. The defaults are the full size.

    A study's file has one JSON object a line: its settings, then its rows. It appears only when
    the study has finished, so an interruption loses the study in progress and no other.
    """

    folder: Path = RESULTS / "figures"
    article_folder: Path = article.FOLDER
    article_reps: int = article.REPS
    overrides: Mapping[ModuleType, Any] = field(default_factory=dict)
    """Settings of your own for some of the studies."""
    as_stored: bool = False
    """Run nothing: take each study at the size that its file holds."""

    def settings(self, study: ModuleType) -> Any:
        """The settings at which a study runs, or ran."""
        if self.as_stored:
            return study.Settings(**json.loads(self._lines(study)[0]))
        return self.overrides.get(study, study.Settings())

    def rows(self, study: ModuleType) -> list[Row]:
        """A study's rows, as they are stored."""
        path, settings = self._path(study), self.settings(study)
        header = json_text(asdict(settings))
        if not self.as_stored and (not path.exists() or self._lines(study)[:1] != [header]):
            print(f"Running the study {path.stem}", file=sys.stderr)
            lines = [header, *map(json_text, study.run(settings))]
            self.folder.mkdir(parents=True, exist_ok=True)
            write_text(path, "\n".join(lines) + "\n")
        return [json.loads(line) for line in self._lines(study)[1:]]

    def article(self, rank: int) -> jb.Study:
        """The reference setting at one rank. It keeps its replications as they finish."""
        if self.as_stored:
            return jb.load_study(self.article_folder / f"rank{rank}")
        return article.run(rank, self.article_reps, self.article_folder)

    def _path(self, study: ModuleType) -> Path:
        return self.folder / f"{study.__name__.rpartition('.')[2]}.jsonl"

    def _lines(self, study: ModuleType) -> list[str]:
        return self._path(study).read_text().splitlines()


def quick(folder: Path) -> Results:
    """Every study at its `QUICK` size, kept in a folder."""
    overrides = {study: study.QUICK for study in STUDIES}
    return Results(folder / "stored", folder / "article", QUICK_ARTICLE_REPS, overrides)
