"""Reverse and forward mode, `vmap`, and the loop, branch and call ops, whose rules need them."""
