"""Generated decompositions, sorts, FFTs and banded solves, beside JAX, NumPy and SciPy.

Targets: 100,000 `eigh` or `svd` of 3 x 3 under `vmap`, with gradients, at least 5x quicker than JAX's, and a sort of a
million floats in at most twice NumPy's time. The other rows have no target.
"""

import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import cotan as ct
from harness import (
    Table,
    argument_parser,
    conclude,
    duration,
    median_seconds,
    ratio,
    require_close,
    take_turns,
)


class Case(NamedTuple):
    name: str
    ours: Callable[[], Any]
    peer: Callable[[], Any]
    least_speedup: float = 0


def noise(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(shape)


def eigh_loss(xp: Any, a: Any) -> Any:
    values, vectors = xp.linalg.eigh(a + a.T)
    return xp.sum(values**2) + xp.sum(vectors[:, 0] ** 4)


def svd_loss(xp: Any, a: Any) -> Any:
    u, s, vh = xp.linalg.svd(a, full_matrices=False)
    return xp.sum(s) + xp.trace(u @ vh)


def qr_loss(xp: Any, a: Any) -> Any:
    q, r = xp.linalg.qr(a)
    return xp.sum(q**4) + xp.sum(r**4)


def stacks() -> Iterator[Case]:
    import jax

    jax.config.update("jax_enable_x64", True)
    a = noise(100_000, 3, 3)
    on_device = jax.numpy.asarray(a)
    for name, loss, target in (("eigh", eigh_loss, 5), ("svd", svd_loss, 5), ("qr", qr_loss, 0)):
        ours = ct.jit(ct.vmap(ct.value_and_grad(partial(loss, ct))))
        peer = jax.jit(jax.vmap(jax.value_and_grad(partial(loss, jax.numpy))))
        name = f"100,000 {name} of 3 x 3, with gradients (JAX)"
        yield Case(name, partial(ours, a), lambda peer=peer: jax.block_until_ready(peer(on_device)), target)


def beside_numpy(name: str, function: Callable[..., Any], x: np.ndarray, target: float = 0, **options: Any) -> Case:
    ours = ct.jit(lambda x: function(ct, x), **options)
    return Case(f"{name} (NumPy)", partial(ours, x), partial(function, np, x), target)


def matrices() -> Iterator[Case]:
    for name, sizes in (("eigh", (3, 10, 25)), ("svd", (3, 10, 25)), ("qr", (3, 10, 48)), ("svdvals", (32,))):
        for n in sizes:
            yield beside_numpy(
                f"{name} of {n} x {n}", lambda xp, a, name=name: getattr(xp.linalg, name)(a), noise(n, n)
            )


def sorts() -> Iterator[Case]:
    x = noise(1_000_000)
    for name, keys, target in (
        ("float64", x, 0.5),
        ("float32", x.astype(np.float32), 0.5),
        ("sorted float64", np.sort(x), 0),
        ("int64 of ten values", (x * 1e6).astype(np.int64) % 10, 0),
        ("float64 in rows of 100", x.reshape(-1, 100), 0),
    ):
        yield beside_numpy(f"sort of a million {name}", lambda xp, x: xp.sort(x), keys, target)
    yield beside_numpy("stable argsort of a million float64", lambda xp, x: xp.argsort(x, stable=True), x)


def transforms() -> Iterator[Case]:
    for shape in ((1, 1009), (1, 1024), (1, 100_003), (1, 1_000_000), (1, 1 << 20), (1000, 97), (10_000, 17)):
        z = noise(*shape) * (1 + 1j)
        for kind, shapes in (("fixed", None), ("symbolic", {"x": "rows n"})):
            name = f"fft of {shape[0]:,} x {shape[1]:,}, {kind}"
            yield beside_numpy(name, lambda xp, z: xp.fft.fft(z), z, shapes=shapes)
    yield beside_numpy("rfft of 100,000, symbolic", lambda xp, x: xp.fft.rfft(x), noise(100_000), shapes={"x": "n"})


def bands() -> Iterator[Case]:
    import scipy.linalg

    for half, n in ((1, 100_000), (2, 100_000), (20, 10_000)):
        ab, b = noise(2 * half + 1, n), noise(n)
        ab[half] += 4 * half
        ours, peer = (partial(la.solve_banded, (half, half)) for la in (ct.scipy.linalg, scipy.linalg))
        name = f"solve_banded of {n:,} rows and {len(ab)} diagonals (SciPy)"
        yield Case(name, partial(ct.jit(ours), ab, b), partial(peer, ab, b))


GROUPS = {group.__name__: group for group in (stacks, matrices, sorts, transforms, bands)}


def main() -> Iterator[tuple[str, bool]]:
    parser = argument_parser(__doc__)
    parser.add_argument("--only", default=",".join(GROUPS), help="groups to run (default: %(default)s)")
    parser.add_argument("--matching", default="", metavar="REGEX", help="run the rows whose names contain this")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    table = Table("Work, and the peer", "cotan", "Peer", "Speed", label_width=56)
    cases = (case for group in options.only.split(",") for case in GROUPS[group]())
    for case in (case for case in cases if re.search(options.matching, case.name)):
        for ours, peer in zip(*(ct.tree.leaves(call()) for call in (case.ours, case.peer)), strict=True):
            require_close(case.name, np.abs(ours), np.abs(peer), 1e-6)  # the signs of vectors are free
        timings = [partial(median_seconds, call, seconds=0.02, at_least=2) for call in (case.ours, case.peer)]
        ours, peer = take_turns(timings, options.rounds)
        table.add(case.name, duration(ours), duration(peer), ratio(peer / ours))
        yield case.name, peer / ours >= case.least_speedup


if __name__ == "__main__":
    conclude(main())
