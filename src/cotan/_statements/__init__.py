"""Index notation: the statements that every op lowers to."""
