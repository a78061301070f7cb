"""The `.cotan` file, which holds a model or a tree of tensors. docs/files.md specifies it."""
