"""Probability distributions with the signatures of `scipy.stats`."""
