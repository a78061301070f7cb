"""`cotan demo`: two jobs on real data, written as a user would write them."""

from importlib.util import find_spec
from pathlib import Path

from cotan._cli.demo import digits, lynx_hare
from cotan._cli.terminal import say


def run_demo(plot: Path) -> None:
    params = lynx_hare.fit()
    if find_spec("matplotlib"):
        from cotan._cli.demo.plot import plot_fit

        plot_fit(params, plot)
        say(f"The plot is in {plot}")
    if find_spec("sklearn"):
        say()
        digits.train()
    if not (find_spec("matplotlib") and find_spec("sklearn")):
        say("For a plot of the fit and a digit classifier: pip install 'cotan[demo]'")
