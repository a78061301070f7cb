"""Sparse Jacobians and Hessians: finding the pattern of a linear map, colouring it, and computing its entries."""
