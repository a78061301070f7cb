"""The CUDA back end: GPU schedules, kernels printed for NVPTX, the host that launches them, and their simulation."""
