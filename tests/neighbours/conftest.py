"""PyTensor's C compiler would take most of the time, and no test needs it."""

import os

os.environ.setdefault("PYTENSOR_FLAGS", "cxx=")
