"""`python -m experiments.gauntlet [part ...]` runs all parts or some, and writes their pages."""

import sys
from importlib import import_module

import jaxbandit as jb
from jaxbandit._core.files import write_text

from ..tables import RESULTS

PARTS = "coverage", "looks", "change", "items", "tensors"

if __name__ == "__main__":
    jb.cache_compilations()
    for part in sys.argv[1:] or PARTS:
        write_text(
            RESULTS / "gauntlet" / f"{part}.md", import_module(f".{part}", __package__).page()
        )
