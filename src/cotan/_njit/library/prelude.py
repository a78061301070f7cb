"""Library functions that are loops, written in the plain Python that `njit` compiles. Python never runs these."""

import math
from typing import Any

import numpy as np

ABSENT = object()


def total(items: Any, /, start: Any = 0) -> Any:
    for item in items:
        start = start + item
    return start


def product(items: Any, /, *, start: Any = 1) -> Any:
    for item in items:
        start = start * item
    return start


def compensated_total(items: Any) -> float:
    result = lost = 0.0
    for item in items:
        ahead = result + float(item)
        lost += (result - ahead) + item if abs(result) >= abs(item) else (item - ahead) + result
        result = ahead
    return float(result + lost if math.isfinite(result) else result)


def any_of(items: Any) -> bool:
    for item in items:  # noqa: SIM110
        if item:
            return True
    return False


def all_of(items: Any) -> bool:
    for item in items:  # noqa: SIM110
        if not item:
            return False
    return True


def first_of(items: Any, default: Any = ABSENT) -> Any:
    for item in items:
        return item
    if default is ABSENT:
        raise StopIteration
    return default


def extreme(is_better: Any, items: Any, key: Any = None, default: Any = ABSENT) -> Any:
    best = best_key = ABSENT
    for item in items:
        item_key = item if key is None else key(item)
        if best is ABSENT or is_better(item_key, best_key):
            best, best_key = item, item_key
    if best is not ABSENT:
        return best
    if default is ABSENT:
        raise ValueError("min() or max() of an empty sequence")
    return default


def reduced(function: Any, items: Any, initial: Any = ABSENT) -> Any:
    for item in items:
        initial = item if initial is ABSENT else function(initial, item)
    if initial is ABSENT:
        raise TypeError("reduce() of empty iterable with no initial value")
    return initial


def mapped(function: Any, rows: Any, is_one: bool) -> Any:
    for row in rows:
        yield function(row) if is_one else function(*row)


def filtered(function: Any, items: Any) -> Any:
    for item in items:
        if item if function is None else function(item):
            yield item


def numbered(items: Any, number: int) -> Any:
    for item in items:
        yield number, item
        number += 1


def combinations_of(first: Any, *rest: Any) -> Any:
    """`itertools.product`, which is also `np.ndindex`."""
    for item in first:
        if rest:
            for others in combinations_of(*rest):
                yield item, *others
        else:
            yield (item,)


def with_positions(array: Any) -> Any:
    for position in np.ndindex(array.shape):
        yield position, array[position]


def index_of(items: Any, wanted: Any) -> int:
    for at, item in enumerate(items):
        if item == wanted:
            return at
    raise ValueError("the value is not in the sequence")


def count_of(items: Any, wanted: Any) -> int:
    return sum(1 for item in items if item == wanted)


def sorting_order(keys: Any, reverse: bool) -> Any:
    """A stable merge sort, bottom up, which compares by `<` alone as Python's does."""
    count, width = len(keys), 1
    order = np.arange(count)
    while width < count:
        old = order.copy()
        for start in range(0, count, 2 * width):
            middle, end = min(start + width, count), min(start + 2 * width, count)
            left, right = start, middle
            for at in range(start, end):
                is_right = left >= middle
                if not is_right and right < end:
                    a, b = keys[old[left]], keys[old[right]]
                    is_right = bool(a < b if reverse else b < a)
                order[at] = old[right if is_right else left]
                left, right = left + (not is_right), right + is_right
        width *= 2
    return order


def greatest_common_divisor(a: int, b: int = 0) -> int:
    while b:
        a, b = b, a % b
    return abs(a)


def least_common_multiple(a: int, b: int = 1) -> int:
    return abs(a // greatest_common_divisor(a, b) * b) if a and b else a * b


def factorial(n: int) -> int:
    if n < 0:
        raise ValueError("factorial() not defined for negative values")
    return product(range(2, n + 1))


def binomial_coefficient(n: int, k: int) -> int:
    if n < 0 or k < 0:
        raise ValueError("comb() takes integers that are not negative")
    result = 1 if k <= n else 0
    for j in range(1, min(k, n - k) + 1):
        shared = greatest_common_divisor(result, j)  # so that nothing wraps unless the result does
        result = result // shared * ((n - j + 1) // (j // shared))
    return result


LARGEST_ROOT = 3037000499  # whose square fits in 64 bits


def integer_root(n: int) -> int:
    if n < 0:
        raise ValueError("isqrt() argument must be nonnegative")
    root = min(int(math.sqrt(n)), LARGEST_ROOT)
    root -= root * root > n
    return root + (root < LARGEST_ROOT and (root + 1) * (root + 1) <= n)


def modular_power(base: int, exponent: int, modulus: int) -> int:
    if exponent < 0 or not 0 < modulus <= LARGEST_ROOT:
        raise ValueError("pow() compiles for an exponent >= 0 and a modulus whose square fits in 64 bits")
    result, base = 1 % modulus, base % modulus
    while exponent:
        if exponent & 1:
            result = result * base % modulus
        base, exponent = base * base % modulus, exponent >> 1
    return result


def bit_length(n: int) -> int:
    count = 0
    while n:
        n, count = abs(n) >> 1, count + 1
    return count


def is_close(a: float, b: float, *, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> bool:
    gap = abs(a - b)
    return bool(a == b or (math.isfinite(gap) and gap <= max(rel_tol * max(abs(a), abs(b)), abs_tol)))


def place_in_sorted(values: Any, wanted: Any, is_right: bool) -> Any:
    """`np.searchsorted` for one value, in NumPy's order, which has NaN last."""
    low, high = 0, len(values)
    while low < high:
        middle = (low + high) >> 1
        a, b = (wanted, values[middle]) if is_right else (values[middle], wanted)
        if ((a < b) | ((b != b) & (a == a))) != is_right:
            low = middle + 1
        else:
            high = middle
    return np.int64(low)


def heap_push(heap: Any, item: Any) -> None:
    heap.append(item)
    _rise(heap, len(heap) - 1, 0)


def heap_pop(heap: Any) -> Any:
    least, last = heap[0], heap.pop()
    if heap:
        heap[0] = last
        _sink(heap, 0)
    return least


def heap_replace(heap: Any, item: Any) -> Any:
    least, heap[0] = heap[0], item
    _sink(heap, 0)
    return least


def heap_push_pop(heap: Any, item: Any) -> Any:
    return heap_replace(heap, item) if heap and heap[0] < item else item


def make_heap(heap: Any) -> None:
    for at in reversed(range(len(heap) // 2)):
        _sink(heap, at)


def _rise(heap: Any, at: int, top: int) -> None:
    while at > top and heap[at] < heap[(parent := (at - 1) // 2)]:
        heap[at], heap[parent], at = heap[parent], heap[at], parent


def _sink(heap: Any, top: int) -> None:
    """Down to a leaf and up again, which leaves equal items where `heapq` does."""
    at = top
    while (child := 2 * at + 1) < len(heap):
        child += child + 1 < len(heap) and not heap[child] < heap[child + 1]
        heap[at], heap[child], at = heap[child], heap[at], child
    _rise(heap, at, top)


def multinomial(generator: Any, n: int, pvals: Any) -> Any:
    counts, left = np.zeros(len(pvals), np.int64), 1.0
    for at in range(len(pvals) - 1):
        counts[at] = generator.binomial(n, min(pvals[at] / left, 1.0) if left > 0 else 0.0)
        n, left = n - counts[at], left - pvals[at]
    counts[-1] = n
    return counts
