"""What cotan needs of Python and the process, with no knowledge of tensors."""
