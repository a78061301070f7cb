"""Train a small convolutional net on scikit-learn's handwritten digits. An epoch is one compiled call."""

import argparse

import numpy as np
from sklearn.datasets import load_digits

import cotan as ct
from cotan import nn

BATCH, HELD_OUT = 32, 360


@ct.tree.dataclass
class Net:
    first: nn.Conv
    second: nn.Conv
    head: nn.Linear

    def __call__(self, images: ct.Tensor) -> ct.Tensor:
        x = nn.max_pool(nn.relu(self.first(images)), 2)
        x = nn.max_pool(nn.relu(self.second(x)), 2)
        return self.head(x.reshape(x.shape[0], -1))


def new_net(key: ct.Tensor) -> Net:
    keys = ct.random.split(key, 3)
    return Net(
        nn.Conv.init(keys[0], 1, 16, (3, 3), padding="same"),
        nn.Conv.init(keys[1], 16, 32, (3, 3), padding="same"),
        nn.Linear.init(keys[2], 32 * 2 * 2, 10),
    )


def train(epochs: int) -> float:
    """The share of held-out digits that the trained net reads rightly."""
    digits = load_digits()
    order = np.random.default_rng(0).permutation(len(digits.target))
    images, labels = (digits.images[order, None] / 16).astype(np.float32), digits.target[order]
    steps = (len(labels) - HELD_OUT) // BATCH
    optimizer = ct.optim.adam(ct.optim.cosine_decay(0.01, epochs * steps))

    @ct.jit
    def run_epoch(net: Net, state: dict, key: ct.Tensor, images: ct.Tensor, labels: ct.Tensor) -> tuple:
        def step(carry: tuple, rows: ct.Tensor) -> tuple:
            net, state = carry
            loss, grads = ct.value_and_grad(lambda net: nn.cross_entropy(net(images[rows]), labels[rows]))(net)
            return optimizer.step(net, grads, state), loss

        batches = ct.random.permutation(key, len(labels))[: steps * BATCH].reshape(steps, BATCH)
        (net, state), losses = ct.scan(step, (net, state), batches)
        return net, state, losses.mean()

    first_key, *epoch_keys = ct.random.split(ct.random.key(0), epochs + 1)
    net = new_net(first_key)
    state = optimizer.init(net)
    for epoch, key in enumerate(epoch_keys, 1):
        net, state, loss = run_epoch(net, state, key, images[HELD_OUT:], labels[HELD_OUT:])
        print(f"epoch {epoch:2}  loss {loss:.4f}")
    accuracy = float(ct.mean(ct.argmax(net(images[:HELD_OUT]), axis=1) == labels[:HELD_OUT]))
    print(f"held-out accuracy {accuracy:.1%}")
    return accuracy


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=15)
    train(parser.parse_args().epochs)
