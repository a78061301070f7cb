"""Collectives on trees over MPI, eager and inside `jit`. Without `mpiexec`, the process is rank 0 of 1."""

from cotan._distributed.trees import all_gather, all_mean, all_sum, broadcast, shard
from cotan._distributed.world import rank, size

__all__ = ["all_gather", "all_mean", "all_sum", "broadcast", "rank", "shard", "size"]
