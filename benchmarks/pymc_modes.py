"""One log density and gradient of ten PyMC models, in the mode COTAN beside PyTensor's modes NUMBA and JAX.

"Ready" is the processor time from the model to the first result, with empty caches, after a small model has loaded each
back end. "Call" is the function that PyMC's NUTS calls, until its results are NumPy's arrays.

Targets: over the better peer, a geometric mean of 1.5 and no model under 0.8; every model ready sooner than in either.
"""

import gc
import os
import statistics
import tempfile
import time
from functools import partial

import numpy as np

from harness import (
    ONE_THREAD,
    Table,
    argument_parser,
    conclude,
    duration,
    in_new_process,
    median_seconds,
    ratio,
    require_close,
    take_turns,
    versions,
)

MODES = "COTAN", "NUMBA", "JAX"
MEAN, LEAST, TOLERANCE = 1.5, 0.8, 1e-9


def measure(names):
    """Prints the table, and returns the targets."""
    import pymc as pm

    import cotan.pytensor  # noqa: F401
    from pymc_models import MODELS, build, log_density_and_gradient

    def prepared(define, mode):
        model = build(define)
        gc.collect()
        gc.freeze()  # or a mode pays for a walk over what the others have left
        start = time.process_time()
        function, point = log_density_and_gradient(model, mode)
        call = partial(function, point) if mode != "JAX" else lambda: list(map(np.asarray, function(point)))
        results = call()
        return time.process_time() - start, call, results

    for mode in MODES:
        prepared(lambda: pm.Normal("x", shape=2), mode)
    table = Table("Model", "A call", "Numba's", "JAX's", "Speed", "Ready", "Numba", "JAX", label_width=24)
    speeds, targets = [], []
    for name in names or MODELS:
        ready, calls, results = zip(*[prepared(MODELS[name], mode) for mode in MODES])
        for ours, numbas in zip(*results[:2], strict=True):
            require_close(name, ours, numbas, TOLERANCE)
        samplers = [partial(median_seconds, call, seconds=0.01, at_least=3, repeat=20) for call in calls]
        ours, *peers = times = take_turns(samplers, 7, min)
        speeds.append(min(peers) / ours)
        table.add(f"`{name}`", *map(duration, times), ratio(speeds[-1]), *map(duration, ready))
        targets += [(name, speeds[-1] >= LEAST), (f"{name} is ready first", ready[0] < min(ready[1:]))]
    mean = statistics.geometric_mean(speeds)
    table.add("**mean**", "", "", "", f"**{ratio(mean)}**", "", "", "")
    print(f"\nThese are from {versions('PyMC', 'Numba', 'JAX')}.", flush=True)
    return [*targets, (f"a mean of {MEAN}x", mean >= MEAN)]


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("models", nargs="*")
    with tempfile.TemporaryDirectory() as folder:
        flags = ",".join(filter(None, [os.environ.get("PYTENSOR_FLAGS"), f"base_compiledir={folder}"]))
        return in_new_process(measure, parser.parse_args().models, environment=ONE_THREAD | {"PYTENSOR_FLAGS": flags})


if __name__ == "__main__":
    conclude(main())
