"""The loop, branch and call ops, and their derivative and batching rules."""
