"""Optimisers and learning-rate schedules, which `cotan.optim` exports."""
