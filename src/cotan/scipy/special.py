"""SciPy's special functions of real arguments, compiled and differentiable in each of them."""

from cotan._array.elementwise import sinc
from cotan._array.special.bessel import (
    i0,
    i0e,
    i1,
    i1e,
    iv,
    ive,
    j0,
    j1,
    jv,
    k0,
    k0e,
    k1,
    k1e,
    kn,
    kv,
    kve,
    y0,
    y1,
    yn,
    yv,
)
from cotan._array.special.elementary import (
    cbrt,
    cosm1,
    erf,
    erfc,
    exp2,
    exp10,
    expit,
    expm1,
    gammaln,
    log1p,
    log_expit,
    loggamma,
    logit,
    psi,
)
from cotan._array.special.entropy import entr, kl_div, rel_entr, xlog1py, xlogy
from cotan._array.special.gamma import beta, betaln, binom, gamma, gammasgn, poch, rgamma
from cotan._array.special.incomplete import (
    bdtr,
    bdtrc,
    betainc,
    betaincc,
    betainccinv,
    betaincinv,
    chdtr,
    chdtrc,
    chdtri,
    fdtr,
    fdtrc,
    fdtri,
    gammainc,
    gammaincc,
    gammainccinv,
    gammaincinv,
    gdtr,
    gdtrc,
    nbdtr,
    nbdtrc,
    pdtr,
    pdtrc,
    stdtr,
    stdtrit,
)
from cotan._array.special.integrals import ellipe, ellipk, ellipkm1, exp1, expi, expn, owens_t, zetac
from cotan._array.special.lambert import lambertw
from cotan._array.special.losses import huber, pseudo_huber
from cotan._array.special.normal import erfcinv, erfcx, erfinv, log_ndtr, ndtr, ndtri, ndtri_exp
from cotan._array.special.powers import boxcox, boxcox1p, exprel, inv_boxcox, inv_boxcox1p
from cotan._scipy.special import (
    comb,
    factorial,
    log_softmax,
    logsumexp,
    multigammaln,
    perm,
    polygamma,
    softmax,
    softplus,
    zeta,
)

digamma, jn = psi, jv

__all__ = [
    "bdtr", "bdtrc", "beta", "betainc", "betaincc", "betainccinv", "betaincinv", "betaln", "binom", "boxcox",
    "boxcox1p", "cbrt", "chdtr", "chdtrc", "chdtri", "comb", "cosm1", "digamma", "ellipe", "ellipk", "ellipkm1", "entr",
    "erf", "erfc", "erfcinv", "erfcx", "erfinv", "exp1", "exp10", "exp2", "expi", "expit", "expm1", "expn", "exprel",
    "factorial", "fdtr", "fdtrc", "fdtri", "gamma", "gammainc", "gammaincc", "gammainccinv", "gammaincinv", "gammaln",
    "gammasgn", "gdtr", "gdtrc", "huber", "i0", "i0e", "i1", "i1e", "inv_boxcox", "inv_boxcox1p", "iv", "ive", "j0",
    "j1", "jn", "jv", "k0", "k0e", "k1", "k1e", "kl_div", "kn", "kv", "kve", "lambertw", "log1p", "log_expit",
    "log_ndtr", "log_softmax", "loggamma", "logit", "logsumexp", "multigammaln", "nbdtr", "nbdtrc", "ndtr", "ndtri",
    "ndtri_exp", "owens_t", "pdtr", "pdtrc", "perm", "poch", "polygamma", "pseudo_huber", "psi", "rel_entr", "rgamma",
    "sinc", "softmax", "softplus", "stdtr", "stdtrit", "xlog1py", "xlogy", "y0", "y1", "yn", "yv", "zeta", "zetac",
]  # fmt: skip
