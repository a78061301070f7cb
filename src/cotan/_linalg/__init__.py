"""Linear algebra and Fourier transforms, which `cotan.linalg` and `cotan.fft` export."""
