"""The loop, branch and call ops, and their derivative and batching rules."""

# These give `Loop` its rules.
from cotan._transforms.control import loop_batching as loop_batching
from cotan._transforms.control import loop_derivatives as loop_derivatives
