"""The public transforms: trees, checks and error messages around the flat ones below."""
