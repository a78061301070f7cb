"""Counter-based random numbers: a key gives the same stream eager, compiled and on any number of threads."""

from cotan._random.samplers import bernoulli, categorical, fold_in, key, normal, permutation, randint, split, uniform

__all__ = ["bernoulli", "categorical", "fold_in", "key", "normal", "permutation", "randint", "split", "uniform"]
