"""The `cotan` command."""

import io
import os
import sys
from collections.abc import Sequence

from cotan._cli.commands import app
from cotan._cli.terminal import report
from cotan._ir.errors import Error


def main(arguments: Sequence[str] | None = None) -> None:
    """Exits with 0, with 1 after one line that says what failed, with 2 for a wrong usage, or 130 on Ctrl-C."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # as on stderr: its encoding may lack the letters of a name
    try:
        app(arguments, prog_name="cotan")
    except Exception as error:
        if "traceback" in os.environ.get("COTAN_DEBUG", ""):
            raise
        report(_one_line(error))
        raise SystemExit(1) from None


def _one_line(error: Exception) -> str:
    if isinstance(error, Error):
        text = f"{error.message} ({error.hint})" if error.hint else error.message
    elif isinstance(error, OSError) and error.strerror:
        text = f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    elif isinstance(error, MemoryError):
        text = f"out of memory. {error}"
    else:
        text = f"{type(error).__name__}: {error} (a fault in cotan; COTAN_DEBUG=traceback shows where)"
    return " ".join(line.strip() for line in text.splitlines())
