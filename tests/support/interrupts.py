"""Pressing Ctrl-C while compiled code runs."""

import faulthandler
import signal
import sys
import threading
from contextlib import contextmanager

import pytest


@contextmanager
def interrupted():
    """The block has to end by the Ctrl-C that comes a tenth of a second into it."""
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    faulthandler.dump_traceback_later(60, exit=True, file=sys.__stderr__)  # nothing else would stop the loop
    (timer := threading.Timer(0.1, signal.raise_signal, [signal.SIGINT])).start()
    try:
        with pytest.raises(KeyboardInterrupt):
            yield
    finally:
        timer.cancel()
        faulthandler.cancel_dump_traceback_later()
        signal.signal(signal.SIGINT, handler)
