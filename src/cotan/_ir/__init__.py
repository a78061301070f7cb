"""The graph language: dtypes, sizes, nodes, the `Op` interface, printing and verifying."""
