"""`cotan profile`."""

from collections.abc import Sequence

from cotan._cli.arrays import read_feeds
from cotan._cli.terminal import byte_count, duration, say, show_table, working
from cotan._jit.profile import profile
from cotan._model.model import Model
from cotan._model_ir.arguments import with_shapes


def _first_few(names: Sequence[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")


def profile_model(model: Model, options: Sequence[str], seconds: float, top: int) -> None:
    fed = model._checked_feeds(read_feeds(model, options))
    with working("compiling and timing"):
        folded = model._folded_graph(fed)
        inputs = with_shapes(list(fed.values()), folded.graph.input_types, (f"the input {name!r}" for name in fed))
        found = profile(folded.graph, [*(x._data for x in inputs), *folded.constants], seconds)

    def time_and_share(seconds: float) -> tuple[str, str]:
        return duration(seconds), f"{seconds / found.seconds:.1%}"

    ranked = sorted(enumerate(found.kernels, 1), key=lambda pair: -pair[1].seconds)
    rows: list[Sequence[object]] = [
        (
            number,
            *time_and_share(kernel.seconds),
            f"{kernel.runs:,.0f}",
            "?" if kernel.flops is None or not kernel.seconds else f"{kernel.flops / kernel.seconds / 1e9:.1f}",
            "?" if kernel.bytes is None else byte_count(kernel.bytes),
            kernel.description,
            _first_few(kernel.nodes),
        )
        for number, kernel in ranked[:top]
    ]
    if others := ranked[top:]:
        rows.append(("", *time_and_share(sum(x.seconds for _, x in others)), "", "", "", f"{len(others)} more kernels"))
    rest = found.seconds - sum(kernel.seconds for kernel in found.kernels)
    rows.append(("", *time_and_share(rest), "", "", "", "small tensors, NumPy, the call"))
    headings = [">#", ">time", ">share", ">runs", ">GFLOP/s", ">bytes", "kernel"]
    headings += ["nodes"] if any(kernel.nodes for kernel in found.kernels) else []
    show_table(headings, [row[: len(headings)] for row in rows])
    say(f"{duration(found.seconds)} per call, the mean of {found.calls:,}")
