"""Optimisers, learning-rate schedules and gradient clipping."""

from cotan._optim.clipping import clip_by_global_norm, global_norm
from cotan._optim.optimizers import Optimizer, adam, adamw, sgd
from cotan._optim.schedules import cosine_decay, exponential_decay, linear_schedule, warmup

__all__ = [
    "Optimizer",
    "adam",
    "adamw",
    "clip_by_global_norm",
    "cosine_decay",
    "exponential_decay",
    "global_norm",
    "linear_schedule",
    "sgd",
    "warmup",
]
