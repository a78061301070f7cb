"""Differentiating and batching flat functions and graphs, whatever ops they hold."""
