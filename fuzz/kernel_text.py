"""Fuzzes kernels: the parser, the inference of ranges, and the gradient. See harness.py."""

import atheris

from harness import fuzz

with atheris.instrument_imports(include=["cotan._kernels"]):
    import cotan as ct
    import cotan._kernels

SEEDS = """\
D[i, j] += abs(A[i, k] - B[j, k])
Y[j, i] = A[i, j] if A[i, j] > 0 else -exp(B[i, j]) ** 2
Y[c, i] max= A[c, 2*i + r] * X[r]
Y[i, d] = A[ids[i], d] / (1 + i)
H[ids[i]] += X[i] * s
t += X[i] * X[i - 1]; Y[i] = X[i] / sqrt(t)
m[i] min= A[i, j]\\nY[i] *= maximum(A[i, j] - m[i], 1e-3) % 2
"""
TENSORS = {"A": "4 6", "B": "4 6", "X": "3", "s": ""}


def target(data):
    text = data.decode(errors="replace")
    operands = {name: ct.placeholder(name, shape) for name, shape in TENSORS.items() if name in text}
    operands |= {"ids": ct.placeholder("ids", "3", ct.int64)} if "ids" in text else {}
    kernel = ct.kernel(text, sizes={"H": (5,)} if "H" in text else None, fill={"X": 0} if "X" in text else None)
    kernel(**operands)
    for name in operands:
        str(kernel.gradient(name))


fuzz(target, [line.replace("\\n", "\n").encode() for line in SEEDS.splitlines()], 400)
