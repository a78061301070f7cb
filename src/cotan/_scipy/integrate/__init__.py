"""Initial value problems and quadrature, written in cotan."""
