"""What the source of a function says before it runs: its tree, its variables, and where each is live."""
