"""Running the steps of a scalar loop in vector lanes, inner loops and branches included (Pharr and Mark, ispc, 2012).

    for i in range(n):                      for i in range(0, n, 8):  # each name holds 8 lanes
        z = 0.0                                 z = 0.0
        for j in range(m):                      for j in range(m):
            z += w[j] * x[i, j]                     z += w[j] * x[i:i + 8, j]
        total += log(1 + exp(z))                terms = log(1 + exp(z))
                                                for lane in range(8): total += terms[lane]

Every lane does what its step would have done, in the same order, so no rounding changes. `scalars` puts a body in the
form of a gang, `recurrences` finds what has to go lane by lane, `variance` what differs between lanes, and `addresses`
whether lanes may meet in memory. `choosing` picks the loop of each nest that gains most, by its `costs`.
Before all that, `promotion` moves elements from memory to variables, which also serves the loops that stay as they are.
"""


class Unsuitable(Exception):
    """The loop cannot run as gangs."""


def require(holds: object) -> None:
    if not holds:
        raise Unsuitable
