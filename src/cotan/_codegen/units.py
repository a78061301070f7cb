"""Cutting a module into units that compile side by side, each with the passes that pay for its kind of code.

main, kernel0, kernel1, data0    becomes    main, with declarations of both kernels    all of LLVM's passes
                                            kernel0, with a copy of data0              a few cheap passes
                                            kernel1                                    a few cheap passes
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

# Attributes of the internal functions that may move to another unit, and so must not touch a mutable global.
KERNEL = '"unit"="kernel"'  # explicit vectors, with its invariants already out of its loops
STEPS = '"unit"="steps"'  # like the main function, it relies on LLVM to keep small tensors in registers

_NAME = re.compile(r"@([\w.]+)")
_LEAST_LINES = 500  # worth the fixed cost of a unit
_BRIEF_LINES = 100  # beside a main function four times as long, a unit of their own would save no time


class Unit(NamedTuple):
    ir: str
    only_kernels: bool


def split(ir: str, threads: int) -> list[Unit]:
    """Units that link to what `ir` is, the most expensive first. `ir` is the text of a `Module`."""
    if KERNEL not in ir and STEPS not in ir:
        return [Unit(ir, only_kernels=False)]
    *definitions, declarations = ir.split("\n\n")
    texts = {_NAME.findall(text.partition("\n")[0])[0]: text for text in definitions}
    heads = {name: text.partition("\n")[0] for name, text in texts.items()}
    kernels, steps = ([name for name, head in heads.items() if kind in head] for kind in (KERNEL, STEPS))
    exported = [name for name, head in heads.items() if head.startswith("define") and " internal " not in head]
    roots = {*kernels, *steps, *exported}

    def reached(own: Iterable[str]) -> dict[str, None]:
        """`own`, with the helpers and data that they need a copy of, and the other roots that they name."""
        found = dict.fromkeys(own)
        pending = list(found)
        while pending:
            fresh = {name: None for name in _NAME.findall(texts[pending.pop()]) if name in texts and name not in found}
            found |= fresh
            pending += [name for name in fresh if name not in roots]
        return found

    def text_of(own: list[str]) -> str:
        parts = [declarations]
        for name in reached(own):
            if name in own:
                parts.append(texts[name].replace("define internal", "define", 1))
            elif name in roots:
                parts.append(re.sub(r"^define (internal)?(.*) \{$", r"declare \2", heads[name]))
            else:
                parts.append(texts[name])
        return "\n\n".join(parts)

    lines = {root: sum(texts[x].count("\n") for x in reached([root]) if x == root or x not in roots) for root in roots}

    def shares(names: list[str]) -> list[list[str]]:
        """More shares than threads, since the number of lines is a poor guess at the time."""
        count = min(len(names), 2 * threads if threads > 1 else 1, sum(lines[x] for x in names) // _LEAST_LINES + 1)
        groups: list[list[str]] = [[] for _ in range(count)]
        totals = [0] * count
        for name in sorted(names, key=lambda name: -lines[name]):
            lightest = totals.index(min(totals))
            groups[lightest].append(name)
            totals[lightest] += lines[name]
        return groups

    if sum(lines[x] for x in kernels + steps) < min(_BRIEF_LINES, sum(lines[x] for x in exported) // 4):
        return [Unit(ir, only_kernels=False)]
    units = [Unit(text_of(own), only_kernels=False) for own in (exported, *shares(steps))]
    units += [Unit(text_of(own), only_kernels=True) for own in shares(kernels)]
    return sorted(units, key=lambda unit: -len(unit.ir) * (1 if unit.only_kernels else 2))
