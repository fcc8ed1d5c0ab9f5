"""The manual's site. Its source is the repository's root, so that links lead where they do in plain Markdown."""

import shutil
from pathlib import Path

from sphinx.application import Sphinx

NAVIGATION = {
    "Start": "install tutorial which-model coming-from glossary",
    "Groups": "rates events means counts",
    "Regression": "multilevel nested-regression",
    "Classifiers": "softmax naive-bayes tabular neural image-classifier documents density classifiers",
    "Sequences and learners": "ngram grammars overhypotheses learners choices",
    "Guides": "guide-providers guide-variants studies/README",
    "Every model": "diagnostics reports priors comparing features saved-format stan",
    "Files": "command-line files large-data ../data/README",
    "Reference": "api performance architecture contributing",
}

project = html_title = "hbstan"
root_doc = "README"
include_patterns = ["README.md", "data", "data/README.md", "docs", "docs/**"]
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
myst_heading_anchors = 3
default_role = "code"
highlight_language = "none"
autodoc_typehints = "none"
napoleon_attr_annotations = False
strip_signature_backslash = True  # or `seed_` loses its underscore
napoleon_use_ivar = True
napoleon_use_rtype = False
html_theme = "furo"
html_static_path = ["static"]
html_css_files = ["site.css"]
html_show_copyright = False


def _contents(pages: str, *options: str) -> str:
    return "\n".join(["\n```{toctree}", ":hidden:", *options, "", *pages.split(), "```\n"])


def _add_navigation(app: Sphinx, page: str, source: list[str]) -> None:
    """Here, so that the pages themselves hold nothing but Markdown."""
    if page == root_doc:
        for caption, pages in NAVIGATION.items():
            source[0] += _contents(" ".join(f"docs/{name}" for name in pages.split()), f":caption: {caption}")
    elif page == "docs/studies/README":
        source[0] += _contents("*", ":glob:")


def _is_inherited_from_elsewhere(app: Sphinx, what: str, name: str, member: object, *_: object) -> bool | None:
    """Such as scikit-learn's `set_fit_request`. None leaves the decision to autodoc."""
    home = getattr(member, "__module__", None) or "builtins"
    return True if callable(member) and not home.startswith("hbstan") else None


def _add_index(app: Sphinx, error: Exception | None) -> None:
    if error is None:
        shutil.copy(Path(app.outdir, "README.html"), Path(app.outdir, "index.html"))


def setup(app: Sphinx) -> None:
    app.connect("source-read", _add_navigation)
    app.connect("autodoc-skip-member", _is_inherited_from_elsewhere)
    app.connect("build-finished", _add_index)
