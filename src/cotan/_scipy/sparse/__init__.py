"""`ct.scipy.sparse` and its `linalg`."""
