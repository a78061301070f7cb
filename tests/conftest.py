"""Every test verifies the IR after each pass, and keeps compiled objects out of the user's cache."""

import atexit
import os
import shutil
import sys
import tempfile

from tests.support.paths import ROOT

# Processes that tests start import from `tests` too.
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(ROOT)]))
os.environ.setdefault("COTAN_DEBUG", "verify")
os.environ["MPLBACKEND"] = "agg"  # examples that plot open no window
if "COTAN_CACHE_DIR" not in os.environ:
    os.environ["COTAN_CACHE_DIR"] = tempfile.mkdtemp(prefix="cotan-tests-")
    atexit.register(shutil.rmtree, os.environ["COTAN_CACHE_DIR"], ignore_errors=True)

# NVIDIA's packages are installed on Linux alone.
collect_ignore = [] if sys.platform == "linux" else ["runtime/cuda"]


def pytest_configure(config):
    config.addinivalue_line("filterwarnings", "error::cotan.AliasWarning")  # cotan's own code never gives one
