"""Neural-network functions and layers, composed from the primitives."""
