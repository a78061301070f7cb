"""The host that launches a GPU's kernels, its driver and memory, and their simulation."""
