"""`ct.scipy.linalg`. The `overwrite_` options and the choices of a driver are accepted, and have no effect."""
