"""Counter-based random numbers: a key gives the same stream eager, compiled and on any number of threads."""

# isort: off
# fmt: off
from cotan._random.distributions import (
    beta, binomial, choice, dirichlet, exponential, gamma, loggamma, multivariate_normal, poisson, t, truncated_normal,
)
from cotan._random.samplers import bernoulli, categorical, fold_in, key, normal, permutation, randint, split, uniform

__all__ = [
    "bernoulli", "beta", "binomial", "categorical", "choice", "dirichlet", "exponential", "fold_in", "gamma", "key",
    "loggamma", "multivariate_normal", "normal", "permutation", "poisson", "randint", "split", "t", "truncated_normal",
    "uniform",
]
