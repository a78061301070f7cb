"""What the ONNX and TensorFlow importers share: they run a file's nodes as cotan ops, inside a trace."""
