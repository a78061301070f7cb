"""Ops that carry a derivative rule of their own."""
