"""The site's settings. Its source is the whole repository, so the pages' links work in both."""

import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from docutils import nodes
from latex2mathml.converter import convert
from sphinx.application import Sphinx
from sphinx.util.docutils import SphinxDirective

ROOT = Path(__file__).parent.parent

project, root_doc = "jaxbandit", "docs/index"
include_patterns = ["docs/*.md", "experiments/results/**.md", "paper_figs/*.md", "CHANGELOG.md"]
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]

myst_enable_extensions, myst_heading_anchors = ["dollarmath"], 3
default_role, napoleon_use_ivar = "code", True
napoleon_attr_annotations = False
autodoc_default_options = {"members": True}
autodoc_typehints, autodoc_preserve_defaults = "none", True
toc_object_entries_show_parents = "hide"

html_theme, html_title, html_math_renderer = "furo", "jaxbandit", "mathml"
html_show_copyright = html_copy_source = html_use_index = html_domain_indices = False
html_static_path, html_css_files = ["_static"], ["site.css"]
html_show_search_summary = False  # A page that is opened from disk cannot fetch excerpts.


class Example(SphinxDirective):
    """A script's picture, its output and its source. With RUN_EXAMPLES=0, the stored picture."""

    required_arguments = 1

    def run(self) -> list[nodes.Node]:
        script = ROOT / "examples" / f"{self.arguments[0]}.py"
        folder, printed = script.parent, ""
        self.env.note_dependency(str(script))
        if os.environ.get("RUN_EXAMPLES") != "0":
            (folder := ROOT / "build" / "gallery").mkdir(parents=True, exist_ok=True)
            command = [sys.executable, script]
            printed = subprocess.check_output(command, cwd=folder, text=True)
        picture = (folder / script.name).with_suffix(".png").relative_to(ROOT)
        return [
            nodes.image(uri=f"/{picture}", alt=f"What {script.name} draws"),
            *[nodes.literal_block(text=printed, language="text")] * bool(printed),
            nodes.literal_block(text=script.read_text(), language="python"),
        ]


def _as_mathml(translator: Any, node: nodes.Element) -> None:
    """Browsers typeset MathML themselves, so the site needs no script or font from elsewhere."""
    block = isinstance(node, nodes.math_block)
    markup = convert(node.astext(), display="block" if block else "inline")
    translator.body.append(f'<div class="formula">{markup}</div>' if block else markup)
    raise nodes.SkipNode


def _allow_orphans(app: Sphinx, tree: nodes.document) -> None:
    """Results are reached by the links that cite them, and not from the menu."""
    if not app.env.docname.startswith("docs/"):
        app.env.metadata[app.env.docname]["orphan"] = True


def _drop_aliases(app: Sphinx, what: str, name: str, thing: Any, options: Any, lines: list) -> None:
    """Python's own words for a named tuple's field tell a reader nothing."""
    lines[:] = [line for line in lines if not line.startswith("Alias for field number")]


def setup(app: Sphinx) -> None:
    app.add_directive("example", Example)
    app.add_html_math_renderer("mathml", (_as_mathml, None), (_as_mathml, None))
    app.connect("autodoc-process-docstring", _drop_aliases)
    app.connect("doctree-read", _allow_orphans)
