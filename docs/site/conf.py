"""Sphinx's settings. The sources are the repository's Markdown files, as GitHub shows them."""

import re
import shutil
from pathlib import Path

from docutils import nodes
from latex2mathml.converter import convert
from pygments.lexers.special import TextLexer
from sphinx.application import Sphinx
from sphinx.writers.html5 import HTML5Translator

from conceptlab import __version__

project, release = "conceptlab", __version__
root_doc = "README"
include_patterns = ["*.md", "docs/*.md", "config/README.md", "examples/README.md"]
extensions = ["myst_parser"]
myst_enable_extensions = ["dollarmath"]
myst_dmath_allow_space = myst_dmath_allow_digits = False  # as on GitHub
myst_fence_as_directive = ["math"]
myst_heading_anchors = 4
highlight_language = "none"
smartquotes = False
html_theme = "furo"
html_title = f"{project} {release}"
html_show_copyright = html_copy_source = False
html_math_renderer = "mathml"  # MathJax would load from the network
html_static_path = ["static"]
html_css_files = ["math.css"]


def append_navigation(app: Sphinx, name: str, source: list[str]) -> None:
    """List the pages of the README's section "Manual". Sphinx warns about any other page."""
    if name == root_doc:
        section = source[0].partition("\n## Manual\n")[2]
        pages = dict.fromkeys(re.findall(r"\]\(([\w/]+)\.md\)", section))
        source[0] += "\n".join(["\n```{toctree}", ":hidden:", *pages, "```\n"])


def render_math(translator: HTML5Translator, node: nodes.Element) -> None:
    is_block = isinstance(node, nodes.math_block)
    translator.body.append(convert(node.astext(), display="block" if is_block else "inline"))
    raise nodes.SkipNode


def write_index(app: Sphinx, error: Exception | None) -> None:
    if not error:
        shutil.copyfile(Path(app.outdir, f"{root_doc}.html"), Path(app.outdir, "index.html"))


def setup(app: Sphinx) -> None:
    app.add_html_math_renderer("mathml", (render_math, None), (render_math, None))
    app.add_lexer("csv", TextLexer)
    app.connect("source-read", append_navigation)
    app.connect("build-finished", write_index)
