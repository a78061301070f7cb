"""The `.cotan` file, which holds a model or a tree of tensors. docs/internals/file-format.md specifies it."""
