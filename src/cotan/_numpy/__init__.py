"""NumPy's functions beyond the everyday ones of `_array`. `cotan` loads each module on first use."""
