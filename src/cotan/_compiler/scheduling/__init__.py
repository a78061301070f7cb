"""From statements to kernels: fusing, tiling and packing."""
