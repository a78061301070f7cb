"""The array namespace: NumPy's functions, composed from the primitives, and the methods of `Tensor`."""
