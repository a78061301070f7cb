"""PyTensor's graphs as cotan's: see `docs/pymc.md`."""
