"""Neural-network functions, layers, optimisers and random numbers, composed from the primitives."""
