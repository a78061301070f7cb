"""Runs the benchmarks that docs/performance.md names, one after another, and writes what they print into that page.

    python benchmarks/figures.py [--only SCRIPT ...] [--skip SCRIPT ...]

The page marks each place with a command, in which variables of the environment are expanded:

    <!-- solvers.py --plots docs -->
    ...
    <!-- end -->

A script that misses a target is published all the same. One that fails leaves its place as it was, and fails this run.
"""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

from harness import MISSED_TARGET, argument_parser

SCRIPTS = Path(__file__).resolve().parent
PAGE = SCRIPTS.parent / "docs" / "performance.md"
PLACE = re.compile(r"^<!-- (?P<command>\w+\.py[^\n]*) -->\n.*?^<!-- end -->$", re.MULTILINE | re.DOTALL)


def publish(command: str, output: str) -> None:
    def replaced(place: re.Match) -> str:
        return f"<!-- {command} -->\n\n{output.strip()}\n\n<!-- end -->" if place["command"] == command else place[0]

    PAGE.write_text(PLACE.sub(replaced, PAGE.read_text("utf-8")), "utf-8")


def main() -> str | None:
    parser = argument_parser(__doc__)
    parser.add_argument("--only", nargs="+", metavar="SCRIPT", help="as solvers.py")
    parser.add_argument("--skip", nargs="+", metavar="SCRIPT", default=[])
    options, failed = parser.parse_args(), []
    for command in PLACE.findall(PAGE.read_text("utf-8")):
        script, *arguments = map(os.path.expandvars, shlex.split(command))
        if script in options.skip or script not in (options.only or [script]):
            continue
        print(command, flush=True)
        done = subprocess.run(
            [sys.executable, SCRIPTS / script, *arguments], cwd=SCRIPTS.parent, stdout=subprocess.PIPE, text=True
        )
        print(done.stdout, flush=True)
        if done.returncode in (0, MISSED_TARGET):
            publish(command, done.stdout)
        else:
            failed.append(command)
    return f"failed, so the page keeps its old figures: {'; '.join(failed)}" if failed else None


if __name__ == "__main__":
    sys.exit(main())
