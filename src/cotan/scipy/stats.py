"""Probability distributions, compiled and differentiable in their points and in all their parameters.

A distribution of one variable has SciPy's densities, tails and quantiles, and can be frozen. There are no moments, no
`fit` and no `rvs`: `ct.random` draws samples. A bad parameter gives NaN.

Example:
    >>> print(ct.grad(lambda loc: ct.scipy.stats.norm(loc, 2.0).logpdf(3.0))(1.0))
    0.5
"""

from typing import Any as _Any

from cotan._scipy.stats.bells import (
    cauchy,
    exponnorm,
    halfcauchy,
    halfnorm,
    invgauss,
    laplace,
    logistic,
    lognorm,
    norm,
    skewnorm,
    t,
    truncnorm,
    vonmises,
    vonmises_line,
)
from cotan._scipy.stats.bounded import loguniform, triang, truncexpon, uniform
from cotan._scipy.stats.discrete import bernoulli, betabinom, binom, geom, hypergeom, nbinom, poisson, randint, zipf
from cotan._scipy.stats.gamma_and_beta import (
    beta,
    betaprime,
    chi,
    chi2,
    erlang,
    f,
    fisk,
    gamma,
    gennorm,
    invgamma,
    loggamma,
    maxwell,
    nakagami,
)
from cotan._scipy.stats.hazards import (
    expon,
    genextreme,
    genpareto,
    gompertz,
    gumbel_l,
    gumbel_r,
    invweibull,
    lomax,
    pareto,
    powerlaw,
    rayleigh,
    weibull_min,
)
from cotan._scipy.stats.multivariate import dirichlet, multinomial, multivariate_normal, multivariate_t

__all__ = [
    "bernoulli", "beta", "betabinom", "betaprime", "binom", "cauchy", "chi", "chi2", "dirichlet", "erlang", "expon",
    "exponnorm", "f", "fisk", "gamma", "genextreme", "gennorm", "genpareto", "geom", "gompertz", "gumbel_l", "gumbel_r",
    "halfcauchy", "halfnorm", "hypergeom", "invgamma", "invgauss", "invweibull", "laplace", "loggamma", "logistic",
    "lognorm", "loguniform", "lomax", "maxwell", "multinomial", "multivariate_normal", "multivariate_t", "nakagami",
    "nbinom", "norm", "pareto", "poisson", "powerlaw", "randint", "rayleigh", "skewnorm", "t", "triang", "truncexpon",
    "truncnorm", "uniform", "vonmises", "vonmises_line", "weibull_min", "zipf",
]  # fmt: skip


def _from_scipy(kind: type, frozen: _Any) -> _Any:
    """One of SciPy's frozen distributions, which `njit` code has been given."""
    name = kind.__name__.removesuffix("_frozen")
    if name in ("rv_continuous", "rv_discrete"):
        name = frozen.dist.name
        return globals()[name](*frozen.args, **frozen.kwds) if name in __all__ else None
    parameters = {
        "dirichlet": ["alpha"],
        "multinomial": ["n", "p"],
        "multivariate_normal": ["mean", "cov", "allow_singular"],
        "multivariate_t": ["loc", "shape", "df"],
    }
    return globals()[name](*(getattr(frozen, x) for x in parameters[name])) if name in parameters else None
