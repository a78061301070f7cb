"""The network examples learn, in short runs."""

import runpy

from tests.support.paths import ROOT

EXAMPLES = ROOT / "examples"


def test_conv_net_reads_held_out_digits():
    assert runpy.run_path(str(EXAMPLES / "conv_net.py"))["train"](epochs=3) > 0.9


def test_char_model_learns_to_spell():
    example = runpy.run_path(str(EXAMPLES / "char_model.py"))
    loss, sample = example["train"](example["sums_in_words"](), steps=80)
    words = sample.replace(".", "").split()
    assert loss < 0.5
    assert sum(word in [*example["NUMBERS"], "plus", "is"] for word in words) > 0.85 * len(words)
