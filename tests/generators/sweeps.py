"""What the generators of plain Python share: making choices, and running a range of seeds."""

import random
import sys
from collections import Counter


class Chooser:
    def __init__(self, seed):
        self.rng = random.Random(seed)

    def pick(self, *options):
        """An option that is a function is called only if it is chosen."""
        option = self.rng.choice(options)
        return option() if callable(option) else option


def sweep(outcomes, source):
    """Count the `outcomes(seed)` from FIRST up to LAST. With one seed, a failure also prints its `source(seed)`."""
    seeds, counts = range(int(sys.argv[1]), int(sys.argv[2])), Counter()
    for seed in seeds:
        try:
            counts.update(outcomes(seed))
        except Exception as error:
            counts["wrong"] += 1
            print(f"seed {seed}: {type(error).__name__}: {' '.join(str(error).split())[:300]}", flush=True)
            if len(seeds) == 1:
                print(source(seed))
                raise
    print(dict(counts))
    sys.exit(counts["wrong"] > 0)
