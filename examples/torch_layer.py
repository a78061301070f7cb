"""Train a PyTorch network through a simulator that is written in plain Python.

The network is shown a target, and learns how to throw a ball there against air drag. Nobody tells it the right throw:
its only teacher is the gradient of the miss, which passes through a loop that runs until the ball lands.
"""

import numpy as np
import torch

import cotan as ct


@ct.njit
def distance_thrown(throw):
    x, y, (vx, vy), dt = 0.0, 1.0, throw, 0.01
    while y + vy * dt > 0:
        drag = 0.02 * np.hypot(vx, vy)
        x, y = x + vx * dt, y + vy * dt
        vx, vy = vx - drag * vx * dt, vy - (9.81 + drag * vy) * dt
    return x - vx * y / vy  # the part of a step that is left


simulate = ct.to_torch(ct.vmap(distance_thrown))


def main(steps=400):
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Linear(1, 32), torch.nn.Tanh(), torch.nn.Linear(32, 2))
    optimiser = torch.optim.Adam(network.parameters(), 0.02)
    for step in range(steps + 1):
        targets = 5 + 20 * torch.rand(64)
        throws = 8 + 4 * network((targets[:, None] - 15) / 10)
        miss = (simulate(throws) - targets).square().mean()
        optimiser.zero_grad()
        miss.backward()
        optimiser.step()
        if step % 100 == 0:
            print(f"step {step:3}: misses by {miss.sqrt().item():.2f} m")
    return miss.sqrt().item()


if __name__ == "__main__":
    main()
