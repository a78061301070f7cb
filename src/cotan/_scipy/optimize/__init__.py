"""Roots and fixed points, differentiated implicitly."""
