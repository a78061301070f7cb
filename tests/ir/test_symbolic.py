"""The algebra of sizes: every simplification and every proof is checked against plain integers."""

import itertools
import operator
import random

import pytest

from cotan._ir import sizes
from cotan._ir.sizes import Symbol
from cotan._statements.rewrite import compact
from cotan._statements.tree import new_axes, ravel_index, unravel_index

OPERATIONS = [
    (operator.add, operator.add),
    (operator.sub, operator.sub),
    (operator.mul, operator.mul),
    (sizes.floordiv, lambda a, b: a // b if b else None),
    (sizes.mod, lambda a, b: a % b if b else None),
    (sizes.minimum, min),
    (sizes.maximum, max),
]


def random_size(rng, symbols, depth):
    """A size, and a function that computes it without the algebra, or gives None after a division by zero."""
    if depth == 0:
        leaf = rng.choice([*symbols, *symbols, rng.randint(-3, 8)])
        return (leaf, lambda _: leaf) if isinstance(leaf, int) else (leaf.poly, lambda values: values[leaf])
    symbolic, plain = rng.choice(OPERATIONS)
    (a, left), (b, right) = (random_size(rng, symbols, rng.randrange(depth)) for _ in range(2))
    return symbolic(a, b), lambda v: None if None in (left(v), right(v)) else plain(left(v), right(v))


@pytest.mark.parametrize("seed", range(4))
def test_simplifications_and_proofs_hold_for_all_values(seed):
    rng = random.Random(seed)
    n, m = Symbol("n"), Symbol("m", least=2)
    i, j = Symbol("i", extent=n.poly), Symbol("j", extent=4)
    points = [
        {n: a, m: b, i: c, j: d} for a, b, c, d in itertools.product((1, 2, 7), (2, 5), (0, 1, 6), (0, 3)) if c < a
    ]
    proved = 0
    for _ in range(400):
        size, plain = random_size(rng, [n, m, i, j], 4)
        is_proved = sizes.nonnegative(size)
        proved += is_proved
        for values in points:
            if (expected := plain(values)) is not None:
                assert sizes.substitute(size, values) == expected, size
                assert expected >= 0 or not is_proved, size
    assert proved > 100


def test_reshaped_indices_come_back_together():
    n, m = sizes.named_size("n"), sizes.named_size("m")
    for shape in [(3, 4, 5), (n, 4, m), (n, m + 1, 8)]:
        _, index = new_axes(shape)
        assert unravel_index(ravel_index(index, shape), shape) == index
    _, (flat,) = new_axes([n * 20])
    assert compact(ravel_index(unravel_index(flat, (n, 4, 5)), (n, 4, 5))) == flat
