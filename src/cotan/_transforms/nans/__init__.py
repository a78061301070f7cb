"""`detect_nan`: following each NaN from the op that made it, until it is dropped or must be reported."""
