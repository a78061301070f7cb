"""Counter-based random numbers, which `cotan.random` exports."""
