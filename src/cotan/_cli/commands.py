"""The commands and their options. Each imports its work late, so that `--help` is quick."""

from pathlib import Path
from typing import Annotated

import typer

import cotan as ct
from cotan._cli.terminal import say, working

app = typer.Typer(
    help="A differentiable tensor compiler.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

ModelPath = Annotated[Path, typer.Argument(help="A .cotan, .onnx, .pb or .pbtxt file, or a SavedModel folder.")]
Names = list[str] | None
Inputs = Annotated[
    Names, typer.Option("--input", "-i", metavar="NAME=FILE", help="An input from a .npy file, or all from one .npz.")
]
CutFrom = Annotated[Names, typer.Option("--from", metavar="TENSOR", help="Cut the graph: make this tensor an input.")]
CutTo = Annotated[Names, typer.Option("--to", metavar="TENSOR", help="Cut the graph: make this tensor an output.")]


def _print_version(wanted: bool) -> None:
    if wanted:
        say(f"cotan {ct.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


def _load(path: Path, inputs: Names, outputs: Names) -> "ct.Model":
    with working(f"loading {path}"):
        return ct.load(path, inputs or None, outputs or None)


@app.command()
def demo(
    plot: Annotated[Path, typer.Option("--plot", "-o", help="Where to save the plot.")] = Path("lynx-hare.png"),
) -> None:
    """Fit an ODE to the Hudson's Bay lynx and hare counts, and train a digit classifier."""
    from cotan._cli.demo import run_demo

    run_demo(plot)


@app.command()
def run(
    model: ModelPath,
    inputs: Inputs = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Save the results, as .npz or .npy.")] = None,
    grad: Annotated[
        Names,
        typer.Option(metavar="NAME", help="Add grad_NAME, the gradient of the summed outputs in an input or a param."),
    ] = None,
    seed: Annotated[int, typer.Option(help="The seed for a model that draws random numbers.")] = 0,
    cut_from: CutFrom = None,
    cut_to: CutTo = None,
) -> None:
    """Run a model on arrays from files."""
    from cotan._cli.running import run_model

    run_model(_load(model, cut_from, cut_to), inputs or [], output, grad or [], seed)


@app.command()
def show(
    model: ModelPath,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Draw the graph, as .svg, .png, .pdf or .dot.")
    ] = None,
    nodes: Annotated[bool, typer.Option("--nodes", help="Show the file's own nodes and tensors, by name.")] = False,
    cut_from: CutFrom = None,
    cut_to: CutTo = None,
) -> None:
    """List a model's inputs, outputs, weights and ops, or draw it."""
    from cotan._cli.listing import lacking_nodes, list_model, list_nodes, list_outline
    from cotan._cli.picture import draw_model, draw_outline
    from cotan._formats.load import read_outline

    if nodes:
        if (outline := read_outline(model)) is None:
            raise typer.BadParameter("the nodes of a .cotan file have no names")
        if output is None:
            return list_nodes(outline)
        draw_outline(outline, [], output)
        return say(f"wrote {output}")
    try:
        loaded = _load(model, cut_from, cut_to)
    except ct.UnsupportedError as problem:
        if (outline := read_outline(model)) is None:
            raise
        if output is None:
            return list_outline(outline, problem)
        draw_outline(outline, lacking_nodes(outline, problem), output)
        return say(f"wrote {output} with the file's own nodes, as it does not load")
    if output is None:
        return list_model(loaded)
    with working("drawing"):
        draw_model(loaded, output)
    say(f"wrote {output}")


@app.command()
def convert(
    model: ModelPath,
    out: Annotated[Path, typer.Argument(help="A .cotan or .onnx file, or with --c a folder.")],
    c: Annotated[bool, typer.Option("--c", help="Write an object file and a header, which need no Python.")] = False,
    name: Annotated[
        str | None, typer.Option(help="With --c: the prefix of the files and functions.", show_default="model")
    ] = None,
    cpu: Annotated[str | None, typer.Option(help="With --c: an LLVM CPU name.", show_default="baseline")] = None,
    opset: Annotated[int | None, typer.Option(help="For .onnx: an opset from 18 to 23.")] = None,
    cut_from: CutFrom = None,
    cut_to: CutTo = None,
) -> None:
    """Convert a model to .cotan, to ONNX, or to an object file for C."""
    if not c and (name or cpu):
        raise typer.BadParameter("--name and --cpu go with --c")
    if c and opset is not None:
        raise typer.BadParameter("--opset goes with a .onnx file, not with --c")
    loaded = _load(model, cut_from, cut_to)
    with working(f"writing {out}"):
        if c:
            loaded.export_c(out, name=name or "model", cpu=cpu)
        else:
            loaded.save(out, opset)
    stem = out / (name or "model")
    say(f"wrote {stem}.h and {stem}.o" if c else f"wrote {out}")


@app.command()
def profile(
    model: ModelPath,
    inputs: Inputs = None,
    seconds: Annotated[float, typer.Option(min=0, help="How long to keep calling the model.")] = 1.0,
    top: Annotated[int, typer.Option(min=1, help="How many kernels to list.")] = 20,
    cut_from: CutFrom = None,
    cut_to: CutTo = None,
) -> None:
    """Measure the time, GFLOP/s and bytes of each kernel."""
    from cotan._cli.profiling import profile_model

    profile_model(_load(model, cut_from, cut_to), inputs or [], seconds, top)
