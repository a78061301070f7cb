"""Sphinx's settings for the manual. The API reference comes from the imported package, so lazy names are found too."""

import inspect
import pkgutil
import re
import sys
from importlib.util import find_spec
from unittest.mock import MagicMock

project = html_title = "cotan"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]

html_theme = "furo"
html_static_path = html_css_files = ["site.css"]
html_copy_source = html_show_copyright = False
toc_object_entries_show_parents = "hide"
myst_heading_anchors = 3

default_role = "code"  # docstrings put code in single backticks
autodoc_typehints = "none"
autodoc_default_options = {"members": True}
napoleon_use_param = napoleon_use_rtype = False

# PyTensor is too large to install for the sake of one module's docstrings.
if not find_spec("pytensor"):
    importers = pkgutil.iter_modules(find_spec("cotan._pytensor").submodule_search_locations, "cotan._pytensor.")
    absent = "pytensor", "pytensor.compile", "cotan._pytensor", *(module.name for module in importers)
    sys.modules.update({name: MagicMock() for name in absent})


def list_objects(app, what, name, module, options, lines):
    """autodoc passes over the names that are neither functions nor classes, such as `pi` and the distributions."""
    for member in module.__all__ if what == "module" else ():
        value = getattr(module, member)
        if inspect.isroutine(value) or inspect.isclass(value) or inspect.ismodule(value):
            continue
        if member not in (options.exclude_members or ()):
            text = inspect.getdoc(value) if type(value).__module__.startswith("cotan") else f"As `numpy.{member}`."
            lines += ["", f".. data:: {member}", "", *("   " + line for line in text.splitlines()), ""]


def allow_suffixes(app, what, name, obj, options, lines):
    """In reStructuredText, code cannot run into a letter, as in "the `k`th", without an escaped space."""
    escaped = re.sub(r"(`[^`]+`)(\w?)", lambda found: found[1] + (found[2] and "\\ " + found[2]), "\n".join(lines))
    lines[:] = escaped.split("\n")


def link_to_included_pages(app, name, source):
    """A link that leaves this folder works in the repository. On the site, it goes to the page that includes it."""
    source[0] = source[0].replace("](../benchmarks/README.md", "](benchmarks.md")


def setup(app):
    app.connect("autodoc-process-docstring", list_objects)
    app.connect("autodoc-process-docstring", allow_suffixes)
    app.connect("source-read", link_to_included_pages)
