"""A model as an object file and a header, which need only libc and libm."""

import dataclasses
import hashlib
import os
import re
import shutil
import subprocess
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from cotan._codegen import abi
from cotan._codegen.llvm.builder import Function, Val
from cotan._codegen.llvm.program import Printed, print_program
from cotan._compiler.pipeline import build_program, optimise
from cotan._compiler.program import HostCall, LoopStep, Program, all_steps
from cotan._compiler.target import Target
from cotan._formats.atomic import replacing
from cotan._formats.c_interface import Interface
from cotan._formats.c_runtime import PrivateModule, assembly_for, define_runtime
from cotan._ir.dtypes import as_native
from cotan._ir.errors import ArgumentError, UnsupportedError
from cotan._ir.graph import Graph
from cotan._model_ir.definition import Definition
from cotan._runtime.cpu import codegen, engine

MOST_WEIGHT_BYTES = 1920 << 20  # code reaches its data by 32-bit offsets, and the rest of the program needs room
_ARM_FAMILIES = re.compile(
    "a64fx|ampere|apple|c1-|carmel|cobalt|cortex|cyclone|exynos|falkor|fujitsu|gb10|grace|kryo|neoverse|olympus|oryon"
    "|saphira|thunderx|tsv"
)


def export_c(
    model: Definition, folder: str | os.PathLike[str], name: str = "model", cpu: str | None = None
) -> list[Path]:
    """Write `name.h`, `name.o` and, where there is a linker, a shared library. Returns their paths."""
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name):
        raise ArgumentError(
            f"export_c: the name {name!r} is no C identifier", "use a letter, then letters, digits or _"
        )
    target = _processor(cpu)
    if target.is_windows:  # COFF. For Microsoft's triple, LLVM names symbols that only their library has
        target = dataclasses.replace(target, triple=f"{_architecture(target)}-w64-windows-gnu")
    folded = model.folded(model.general_graph)
    graph, weights = folded.graph, folded.constants
    inputs = dict(zip(model.inputs, graph.input_types))
    defaults = {key: x for key, x in model.defaults.items() if (x.shape, x.dtype) == inputs[key]}
    interface = Interface(name, inputs, dict(zip(model.outputs, graph.output_types, strict=True)), defaults)
    code = _object_code(graph, interface, [*map(defaults.get, inputs), *weights], target)

    Path(folder).mkdir(parents=True, exist_ok=True)
    header, object_file = Path(folder, f"{name}.h"), Path(folder, f"{name}.o")
    library = Path(folder, f"lib{name}.{'dll' if target.is_windows else 'dylib' if target.is_apple else 'so'}")
    # An earlier export's would no longer match the header. It goes first, as Windows refuses while it is loaded.
    library.unlink(missing_ok=True)
    with replacing(header) as declarations, replacing(object_file) as definitions:
        declarations.write(interface.header(target).encode("ascii"))
        definitions.write(code)
    return [header, object_file, *_link_library(object_file, library, target)]


def _architecture(target: Target) -> str:
    return target.triple.partition("-")[0]


def _processor(cpu: str | None) -> Target:
    """The name of a processor also tells its architecture. The operating system is this machine's."""
    name, native = (cpu or "generic").strip().lower(), engine.target_for(None)
    if name in ("generic", "native"):
        return native if name == "generic" else engine.host_target()
    is_baseline_arm = name in ("aarch64", "arm64")
    is_arm = is_baseline_arm or bool(_ARM_FAMILIES.match(name))
    architecture, _, system = native.triple.partition("-")
    if is_arm == (architecture == "x86_64"):
        architecture = "aarch64" if is_arm else "x86_64"
    try:
        return engine.target_for(None if is_baseline_arm or name == "x86_64" else name, f"{architecture}-{system}")
    except ValueError:
        hint = "use a name such as x86-64, x86-64-v3, znver4, aarch64, neoverse-v1 or native"
        raise ArgumentError(f"export_c: LLVM knows no CPU {cpu!r}", hint) from None


def _standalone_program(graph: Graph, interface: Interface, target: Target) -> Program:
    graph = optimise(graph, target, portable=True)
    for name, type in zip(interface.outputs, graph.output_types):
        if defined_sizes := type.symbols - graph.symbols:
            node = next(node for node in graph.nodes if node.defined_sizes & defined_sizes)
            raise UnsupportedError(
                f"export_c: the size of the output {name!r}, {type}, depends on data, through {node.op.name}",
                "the caller allocates the outputs, so give it a fixed size: nonzero(size=) or scan(pad=True)",
                node.source,
            )
    program = build_program(graph, target)
    if calls := [step for step in all_steps(program.steps) if isinstance(step, HostCall)]:
        listed = {f"{call.op.name}({', '.join(str(x.type) for x in call.inputs)})": None for call in calls}
        raise UnsupportedError(
            f"export_c: these ops need Python: {', '.join(listed)}",
            "compute them outside the model, and pass their results in",
            calls[0].source,
        )
    for step in all_steps(program.steps):
        if isinstance(step, LoopStep):
            step.independent = False  # with one thread, its body can live in the caller's workspace
    return program


def _object_code(graph: Graph, interface: Interface, arrays: Sequence[np.ndarray | None], target: Target) -> bytearray:
    """`arrays` has what is stored for each input of `graph`.

    As IR text, weights would take three times their size and be copied often. So LLVM only leaves room for them,
    after a marker by which the place is found in the object code.
    """
    offsets, end = {}, abi.ALIGNMENT
    for at, array in enumerate(arrays):
        if array is not None:
            offsets[at], end = end, end + array.nbytes + -array.nbytes % abi.ALIGNMENT
    if end > MOST_WEIGHT_BYTES:
        raise UnsupportedError(
            f"export_c: the weights take {end:,} bytes, and an object file can hold {MOST_WEIGHT_BYTES:,}",
            "make the largest ones inputs of the model",
        )

    def stored(fn: Function) -> list[Val | None]:
        return [fn.symbol("weights").offset(offsets[at]) if at in offsets else None for at in range(len(arrays))]

    module = PrivateModule(target.function_attributes)
    printed = Printed(module, _standalone_program(graph, interface, target), target, threaded=False)
    axes = {size: None for type in interface.inputs.values() for size in type.shape if not isinstance(size, int)}
    print_program(printed, interface.symbols, [*(x.poly - x.least for x in interface.symbols), *axes])
    define_runtime(printed, interface, stored)
    marker = hashlib.sha256(str(module).encode()).hexdigest()  # which no constant of the module can hold
    head, room = f"[{len(marker)} x i8]", f"[{end - len(marker)} x i8]"
    contents = f'<{{{head}, {room}}}> <{{{head} c"{marker}", {room} zeroinitializer}}>'
    module.add_global("weights", f"internal externally_initialized constant {contents}, align {abi.ALIGNMENT}")

    code = bytearray(codegen.compile_object(assembly_for(target) + str(module), target))
    if (start := code.find(marker.encode())) >= 0:  # LLVM drops weights that nothing reads
        for at, offset in offsets.items():
            content = as_native(np.asarray(arrays[at])).reshape(-1).view(np.uint8)
            np.frombuffer(code, np.uint8, len(content), start + offset)[:] = content
    return code


def _link_library(object_file: Path, library: Path, target: Target) -> list[Path]:
    architecture = _architecture(target)
    if architecture == _architecture(engine.target_for(None)):
        compiler = shutil.which("gcc" if target.is_windows else "cc")
    else:
        compiler = shutil.which(f"{architecture}-{'w64-mingw32' if target.is_windows else 'linux-gnu'}-gcc")
    if compiler is None:
        return []
    # Bare names, since MinGW cannot open a path with letters outside the system's code page.
    command = [os.path.abspath(compiler), "-shared", "-o", library.name, object_file.name, "-lm"]
    linked = subprocess.run(command, cwd=library.parent, capture_output=True, text=True, errors="replace")
    if linked.returncode:
        warnings.warn(f"export_c: wrote no shared library, as {compiler} failed: {linked.stderr.strip()}", stacklevel=4)
        return []
    return [library]
