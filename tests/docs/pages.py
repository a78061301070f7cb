"""Runs the examples of a page of the manual. As a script, it rewrites the outputs and pictures of the pages named.

The `python` blocks of a page are one program. A block of `output` holds what the block before it prints, which may
also be a block of `sh`. A block of `c` that opens with `// name.c` is saved under that name.
"""

import ast
import contextlib
import io
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from types import ModuleType
from typing import NamedTuple
from unittest.mock import patch

from cotan._ir.graph import OPS
from tests.support.paths import ROOT

FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
DECIMAL = re.compile(r"(-?\d+\.\d+)")


class Block(NamedTuple):
    language: str
    text: str
    line: int  # that of its first line in the page, counted from 0


def blocks_of(page):
    text = page.read_text("utf-8")
    return [Block(found[1], found[2], text.count("\n", 0, found.start(2))) for found in FENCE.finditer(text)]


def imports_of(block):
    nodes = list(ast.walk(ast.parse(block.text))) if block.language == "python" else []
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    return {name.partition(".")[0] for name in names}


@contextlib.contextmanager
def as_a_script(folder):
    """A module to run a page in. An op that the page defines is forgotten afterwards."""
    module = sys.modules["page"] = ModuleType("page")
    try:
        with contextlib.chdir(folder), patch.dict(os.environ, COTAN_CUDA="simulator", MPLBACKEND="agg"):
            yield module
    finally:
        for name in [name for name, op in OPS.items() if op.__module__ == "page"]:
            del OPS[name]


def run(blocks, folder, on_output, before=lambda block: None):
    """Run the blocks in `folder`, and give `on_output` each `output` block with what was really printed."""
    # njit reads a function's source from its file. Each line keeps the number that it has in the page.
    lines = []
    for block in blocks:
        if block.language == "python":
            lines += [""] * (block.line - len(lines)) + block.text.splitlines()
    script = folder / "page.py"
    script.write_text("\n".join(lines) + "\n", "utf-8")
    shutil.copytree(ROOT / "examples", folder / "examples")  # a page may read a file of the clone
    with as_a_script(folder) as module:
        for block, after in zip(blocks, [*blocks[1:], None]):
            is_shown, printed = after is not None and after.language == "output", io.StringIO()
            if block.language == "python":
                before(block)
                with contextlib.redirect_stdout(printed):
                    exec(compile("\n" * block.line + block.text, script, "exec"), vars(module))
            elif block.language == "c" and (name := re.match(r"// (\w+\.c)\n", block.text)):
                Path(name[1]).write_text(block.text, "utf-8")
            elif block.language == "sh" and is_shown:
                before(block)
                printed.write(subprocess.check_output(["sh", "-ec", block.text], text=True))
            if is_shown:
                on_output(after, printed.getvalue())


def agrees(shown, printed):
    """The same text, but that another processor may round the last digit of a decimal the other way."""
    ours, theirs = (DECIMAL.split(" ".join(text.split())) for text in (shown, printed))
    return ours[::2] == theirs[::2] and all(
        abs(float(a) - float(b)) < 1.5 * 10 ** -len(a.partition(".")[2]) for a, b in zip(ours[1::2], theirs[1::2])
    )


def rewrite(page):
    lines, outputs = page.read_text("utf-8").splitlines(keepends=True), {}
    with tempfile.TemporaryDirectory() as folder:
        run(blocks_of(page), Path(folder), outputs.__setitem__)
        for block, printed in reversed(outputs.items()):
            lines[block.line : block.line + block.text.count("\n")] = [printed]
        for picture in Path(folder).glob("*.png"):
            shutil.copy(picture, page.parent)
    page.write_text("".join(lines), "utf-8")


if __name__ == "__main__":
    for name in sys.argv[1:]:
        rewrite(Path(name).resolve())
