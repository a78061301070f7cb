"""Scheduling for a GPU, and printing its kernels for NVPTX."""
