"""`ct.scipy.interpolate`."""
