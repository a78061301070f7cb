"""Infer an epidemic's rates in PyMC, through SciPy's ODE solver.

The solver, the priors, the likelihood and their gradient become one native function, which nutpie's threads call.
"""

import numpy as np
import nutpie
import pymc as pm
from scipy.integrate import solve_ivp

import cotan as ct
from cotan.pytensor import as_op, nutpie_model

DAYS, PEOPLE = np.arange(1.0, 31), 1000
TRUTH = {"contact": 0.6, "recovery": 0.2}


@ct.njit
def infected(contact, recovery):
    def slope(t, shares):
        susceptible, sick = shares
        return [-contact * susceptible * sick, (contact * susceptible - recovery) * sick]

    return PEOPLE * solve_ivp(slope, (0.0, 30.0), np.array([0.99, 0.01]), t_eval=DAYS, rtol=1e-6, atol=1e-9).y[1]


def main(draws=1000):
    cases = np.random.default_rng(0).poisson(infected.py_func(**TRUTH))
    with pm.Model() as model:
        contact, recovery = pm.LogNormal("contact", -1, 1), pm.LogNormal("recovery", -1, 1)
        pm.Poisson("cases", as_op(infected)(contact, recovery), observed=cases)

    posterior = nutpie.sample(nutpie_model(model), draws=draws, chains=2, seed=0, progress_bar=False).posterior
    for name, truth in TRUTH.items():
        print(f"{name:9}{float(posterior[name].mean()):.3f} ± {float(posterior[name].std()):.3f}  (truly {truth})")
    return posterior


if __name__ == "__main__":
    main()
