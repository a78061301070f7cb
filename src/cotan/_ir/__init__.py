"""The graph language: dtypes, sizes, nodes, the `Op` interface, printing and verifying."""

from cotan._ir import printer as printer  # gives graphs their repr
