"""Between Python's objects and a graph's tensors: what a call reads, checks, writes and returns."""
