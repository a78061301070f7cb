"""Finding what each step of a gang needs from the last, and ordering the body around it.

In `total += exp(x[i])` only the addition is on a cycle of dependences. It runs lane by lane, after the vector of
exponentials: loop distribution (Allen and Kennedy, 1987), within one gang.
"""

import heapq
from collections.abc import Mapping, Sequence

from cotan._compiler.gangs import require
from cotan._compiler.gangs.scalars import ScalarForm
from cotan._compiler.program import Serial, Step, accesses, blocks
from cotan._ir.dtypes import INT64
from cotan._statements.rewrite import as_index
from cotan._statements.tree import Apply, BindSize, Buffer, Check, Element, Expr, Statement, walk


def find_counters(form: ScalarForm) -> dict[Buffer, int]:
    """The variables to which each step adds a constant, as in `k += 2`, with that constant."""
    changed = {x for step in form.body if blocks(step) for x in accesses(step)[1]}
    values = {x.target.buffer: x.value for x in form.body if isinstance(x, Statement) and not x.update}

    def gain(value: Expr, start: Buffer) -> int | None:
        while isinstance(value, Element) and value.buffer in values and value.buffer not in changed:
            value = values[value.buffer]
        if isinstance(value, Apply) and value.function == "add":
            for term, rest in (value.args, value.args[::-1]):
                if isinstance(amount := as_index(term), int) and (before := gain(rest, start)) is not None:
                    return before + amount
        return 0 if isinstance(value, Element) and value.buffer is start else None

    gains = {x: gain(Element(final, 0), x) for x, final in form.finals.items() if x.dtype == INT64 or x is final}
    return {x: amount for x, amount in gains.items() if amount is not None}


def _needs(body: Sequence[Step], starts: Sequence[Buffer], finals: Mapping[Buffer, Buffer]) -> list[set[int]]:
    """For each of `starts` and then each step, the ones that it has to follow."""
    needs = [set[int]() for _ in starts]
    writer = {x: at for at, x in enumerate(starts)}
    readers: dict[Buffer, list[int]] = {}
    guards: list[int] = []  # checks and sizes
    sizes: list[int] = []
    for at, step in enumerate(body, len(starts)):
        reads, writes = ({x.storage for x in buffers} for buffers in accesses(step))
        before = {writer[x] for x in reads | writes if x in writer}.union(*(readers.pop(x, ()) for x in writes))
        # A read that is indexed by data is safe before its check, but a loop might never end.
        is_arithmetic = isinstance(step, Statement) and not step.value.symbols and not step.target.symbols
        needs.append(before.union(() if is_arithmetic else sizes if isinstance(step, Statement) else guards))
        writer |= dict.fromkeys(writes, at)
        for x in reads - writes:
            readers.setdefault(x, []).append(at)
        guards += [at] if isinstance(step, (Check, BindSize)) else []
        sizes += [at] if isinstance(step, BindSize) or (isinstance(step, Check) and not reads) else []
    for at, x in enumerate(starts):
        needs[at].add(writer[finals[x]])
    return needs


def _ancestors(needs: Sequence[set[int]], node: int) -> set[int]:
    found, pending = {node}, [node]
    while pending:
        fresh = needs[pending.pop()] - found
        found |= fresh
        pending += fresh
    return found


def _serial(members: Sequence[Step], carries: list[tuple[Buffer, Buffer]]) -> Serial:
    statements = [x for x in members if isinstance(x, Statement) and not x.update]
    require(len(statements) == len(members))
    own = {x.target.buffer for x in statements}.union(start for start, _ in carries)
    indices = [index for x in statements for read in x.reads() for index in walk(*read.args)]
    require(not any(isinstance(x, Element) and x.buffer in own for x in indices))
    return Serial(carries, statements)


def around_recurrences(form: ScalarForm, counters: Mapping[Buffer, int]) -> list[Step | Serial]:
    """The body in an order that keeps its dependences, with each cycle of them gathered into one `Serial`."""
    starts = [x for x in form.homes if x not in counters]
    if not starts:
        return list(form.body)
    needs = _needs(form.body, starts, form.finals)
    after = [{at for at, before in enumerate(needs) if node in before} for node in range(len(needs))]
    leader = list(range(len(needs)))  # the first node of each strongly connected component stands for it
    for start in reversed(range(len(starts))):
        for node in _ancestors(needs, start) & _ancestors(after, start):
            leader[node] = start
    waiting = {group: set[int]() for group in leader}
    for node, before in enumerate(needs):
        waiting[leader[node]] |= {leader[x] for x in before} - {leader[node]}
    ready, body = sorted(group for group, before in waiting.items() if not before), list[Step | Serial]()
    while ready:
        group = heapq.heappop(ready)
        nodes = [node for node in range(len(needs)) if leader[node] == group]
        members = [form.body[node - len(starts)] for node in nodes if node >= len(starts)]
        carries = [(starts[node], form.finals[starts[node]]) for node in nodes if node < len(starts)]
        body.append(_serial(members, carries) if carries else members[0])
        for other in {leader[x] for node in nodes for x in after[node]} - {group}:
            waiting[other].remove(group)
            if not waiting[other]:
                heapq.heappush(ready, other)
    return body


def serial_inputs(serial: Serial) -> list[Expr]:
    """The largest parts of its expressions that owe nothing to the recurrence, and so are computed as vectors."""
    own = {x.target.buffer for x in serial.statements}.union(start for start, _ in serial.carries)
    roots = [x.value for x in serial.statements]
    recurrent: dict[Expr, bool] = {}

    def is_recurrent(expr: Expr) -> bool:
        if expr not in recurrent:
            recurrent[expr] = expr.buffer in own if isinstance(expr, Element) else any([*map(is_recurrent, expr.args)])
        return recurrent[expr]

    parts = [x for expr in walk(*roots) if is_recurrent(expr) for x in expr.args]
    return [x for x in dict.fromkeys([*roots, *parts]) if not is_recurrent(x)]
