"""Every example in the README and the manual runs, and prints what its page shows."""

import shutil
import sys

import pytest

from tests.docs.pages import agrees, blocks_of, imports_of, run
from tests.support.cuda_helpers import skip_on_old_llvm
from tests.support.paths import ROOT

NEIGHBOURS = {"jax", "numba", "nutpie", "pymc", "pytensor", "torch"}  # `make test-neighbours` installs them


def pages():
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]:
        blocks = blocks_of(page)
        if any(block.language == "python" for block in blocks):
            has_neighbours = any(imports_of(block) & NEIGHBOURS for block in blocks)
            yield pytest.param(blocks, id=page.relative_to(ROOT).as_posix() + "-neighbours" * has_neighbours)


def skip_if_it_cannot_run(block):
    for name in imports_of(block) & NEIGHBOURS:
        pytest.importorskip(name)
    if block.language == "sh" and not (shutil.which("sh") and shutil.which("cc")):
        pytest.skip("needs a shell and a C compiler")
    if 'device="cuda"' in block.text:
        if sys.platform != "linux":
            pytest.skip("CUDA needs Linux")
        skip_on_old_llvm()


def compare(shown, printed):
    assert agrees(shown.text, printed), f"line {shown.line + 1} shows\n{shown.text}but the example prints\n{printed}"


@pytest.mark.parametrize("blocks", list(pages()))
def test_the_examples_print_what_the_page_shows(blocks, tmp_path):
    run(blocks, tmp_path, compare, skip_if_it_cannot_run)


@pytest.mark.parametrize(
    ("printed", "is_same"),
    [("x 1.24  of 3", True), ("x 1.27 of 3", False), ("x 1.25 of 4", False), ("x nan of 3", False), ("", False)],
)
def test_only_the_last_digit_of_a_decimal_may_differ(printed, is_same):
    assert agrees("x 1.25 of 3\n", printed) == is_same
