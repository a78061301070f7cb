"""Activations, norms, pools and attention, found among small ops and written as the large ones that runtimes tune.

Each pattern is tried at its last op. The small ops before it have been written already, and are pruned if unused.
"""
