"""Branches and loops over all those values, as the IR's `Branch` and `Loop` over tensors."""
