"""Logistic regression by Hamiltonian Monte Carlo. The whole chain, with tuning, is one compiled function."""

import time
from functools import partial

import numpy as np

import cotan as ct

TRUTH = np.array([1.0, -2.0, 0.5, 0.0])
TARGET_ACCEPTANCE = 0.8


def potential(weights, features, labels):
    logits = features @ weights
    return ct.sum(ct.logaddexp(0.0, logits) - labels * logits) + 0.5 * ct.sum((weights / 10) ** 2)


def transition(energy, key, position, step_size):
    """One proposal along a trajectory of random length: the next position, and the chance of accepting."""
    momentum_key, length_key, accept_key = ct.random.split(key, 3)
    momentum = ct.random.normal(momentum_key, position.shape)

    def leapfrog(_, state):
        q, p = state
        q = q + 0.5 * step_size * p
        p = p - step_size * ct.grad(energy)(q)
        return q + 0.5 * step_size * p, p

    q, p = ct.fori_loop(0, ct.random.randint(length_key, (), 4, 12), leapfrog, (position, momentum))
    gain = energy(position) - energy(q) + 0.5 * (momentum @ momentum - p @ p)
    chance = ct.exp(ct.minimum(gain, 0.0))
    return ct.where(ct.random.uniform(accept_key) < chance, q, position), chance


@partial(ct.jit, static_argnames="draws")
def sample(key, features, labels, draws):
    energy = partial(potential, features=features, labels=labels)

    def tune(state, key):
        position, chance = transition(energy, key, *state)
        return (position, state[1] * ct.exp(0.1 * (chance - TARGET_ACCEPTANCE))), None

    def draw(position, key):
        position, chance = transition(energy, key, position, step_size)
        return position, (position, chance)

    keys = ct.random.split(key, 300 + draws)
    (start, step_size), _ = ct.scan(tune, (ct.zeros(features.shape[1]), 0.05), keys[:300])
    positions, chances = ct.scan(draw, start, keys[300:])[1]
    return positions, ct.mean(chances)


def make_data(points):
    random = np.random.default_rng(0)
    features = random.standard_normal((points, len(TRUTH)))
    return features, (random.logistic(size=points) < features @ TRUTH).astype(float)


def main(points=1000, draws=10_000):
    started = time.perf_counter()
    positions, acceptance = sample(ct.random.key(0), *make_data(points), draws=draws)
    print(f"{draws} draws in {time.perf_counter() - started:.2f} s with compilation, {acceptance:.0%} accepted")
    for mean, deviation, truth in zip(positions.mean(axis=0), positions.std(axis=0), TRUTH):
        print(f"{mean:6.3f} ± {deviation:.3f}  (truly {truth})")
    return np.asarray(positions), float(acceptance)


if __name__ == "__main__":
    main()
