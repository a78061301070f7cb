"""Data-parallel work over MPI."""
