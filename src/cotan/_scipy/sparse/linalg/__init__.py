"""`ct.scipy.sparse.linalg`."""
