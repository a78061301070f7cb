"""`jit`, and the compiled form of eager ops."""
