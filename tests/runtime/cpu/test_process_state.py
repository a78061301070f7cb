"""Importing cotan and using it leave the rest of the process as it was."""

import pytest

from tests.support.mpi import launch

PROGRAM = """
import builtins, gc, locale, logging, os, random, signal, sys, threading, warnings
import numpy as np

def state():
    return {
        "hooks": (sys.excepthook, sys.displayhook, sys.unraisablehook, threading.excepthook, warnings.showwarning),
        "tracing": (sys.gettrace(), sys.getprofile(), sys.getrecursionlimit(), sys.getswitchinterval()),
        "signals": {n: signal.getsignal(n) for n in signal.Signals if n in signal.valid_signals()},
        "blocked": sys.platform == "win32" or signal.pthread_sigmask(signal.SIG_BLOCK, []),
        "environment": (dict(os.environ), os.getcwd(), locale.setlocale(locale.LC_ALL)),
        "imports": (list(sys.path), list(sys.path_hooks), set(vars(builtins))),
        "warnings": list(warnings.filters),
        "logging": (list(logging.root.handlers), logging.root.level),
        "threads": (threading.enumerate(), threading.stack_size()),
        "collector": (gc.isenabled(), gc.get_threshold(), list(gc.callbacks)),
        "random": (random.getstate(), np.random.get_state()[1].tolist(), np.random.get_state()[2]),
        "numpy": (np.geterr(), np.get_printoptions(), float(np.float32(1e-40) * np.float32(0.5))),
    }

before = state()
import cotan as ct
print([name for name, value in state().items() if value != before[name]])
for name in dir(ct):
    getattr(ct, name)
ct.jit(ct.grad(lambda x: ct.tanh(x @ x).sum()))(ct.random.normal(ct.random.key(0), (300, 300)))
print([name for name, value in state().items() if value != before[name]])
"""


@pytest.mark.parametrize("launcher", [{}, {"PMI_RANK": "1", "PMI_SIZE": "2"}])
def test_the_process_is_left_as_it_was(launcher):
    done = launch(None, "-c", PROGRAM, **launcher)
    assert done.stdout == "[]\n[]\n", done.stderr
