"""One log density and gradient of ten PyMC models, in the mode COTAN beside PyTensor's modes NUMBA and JAX.

"Ready" is the processor time from the model to the first result, with empty caches, after a small model has loaded each
back end. "Call" is the function that PyMC's NUTS calls, until its results are NumPy's arrays.

Targets: over the better peer, a geometric mean of 1.5 and no model under 0.8; every model ready sooner than in either.
"""

import gc
import os
import statistics
import sys
import tempfile
import time
from functools import partial

import numpy as np

from harness import ONE_THREAD, argument_parser, in_new_process, median_seconds, relative_error, take_turns

MODES = "COTAN", "NUMBA", "JAX"
MEAN, LEAST, TOLERANCE = 1.5, 0.8, 1e-9


def measure(names):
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
    print(f"PyMC {pm.__version__}\n{'':24}{'call, us':^27}{'ratio':>7}{'ready, s':^25}{'error':>7}")
    print(" " * 24 + "".join(f"{mode:>9}" for mode in MODES) + " " * 7 + "".join(f"{mode:>8}" for mode in MODES))
    ratios, is_sound = [], True
    for name in names or MODELS:
        ready, calls, results = zip(*[prepared(MODELS[name], mode) for mode in MODES])
        error = max(map(relative_error, *results[:2]))
        samplers = [partial(median_seconds, call, seconds=0.01, at_least=3, repeat=20) for call in calls]
        ours, *peers = times = take_turns(samplers, 7, min)
        ratios.append(min(peers) / ours)
        is_sound &= error < TOLERANCE and ready[0] < min(ready[1:])
        columns = *(f"{x * 1e6:9.1f}" for x in times), f"{ratios[-1]:7.1f}", *(f"{x:8.2f}" for x in ready)
        print(f"{name:24}{''.join(columns)}{error:8.0e}", flush=True)
    mean = statistics.geometric_mean(ratios)
    print(f"geometric mean {mean:.2f} (target {MEAN}), least {min(ratios):.2f} (target {LEAST})")
    return is_sound and mean >= MEAN and min(ratios) >= LEAST


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("models", nargs="*")
    with tempfile.TemporaryDirectory() as folder:
        flags = ",".join(filter(None, [os.environ.get("PYTENSOR_FLAGS"), f"base_compiledir={folder}"]))
        return not in_new_process(
            measure, parser.parse_args().models, environment=ONE_THREAD | {"PYTENSOR_FLAGS": flags}
        )


if __name__ == "__main__":
    sys.exit(main())
