"""The site builds with no warning, and so with no broken link, and its reference has every public name."""

import importlib
import importlib.util
import subprocess
import sys

from sphinx.util.inventory import InventoryFile

from tests.support.paths import ROOT
from tests.support.public_api import public_modules, public_names


def test_the_site_builds_and_lists_every_public_name(tmp_path):
    command = [sys.executable, "-m", "sphinx", "--quiet", "--fail-on-warning", ROOT / "docs", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr

    inventory = InventoryFile.loads((tmp_path / "objects.inv").read_bytes(), uri="").data
    listed = {name for kind, names in inventory.items() if kind.startswith("py:") for name in names}
    assert set(public_modules()) <= listed
    modules = [name for name in public_modules() if name != "cotan.pytensor" or importlib.util.find_spec("pytensor")]
    public = {f"{module}.{name}" for module in modules for name in public_names(importlib.import_module(module))}
    assert public <= listed
