"""SciPy's names, signatures and results, compiled and differentiable. `cotan.scipy` is the public face."""
