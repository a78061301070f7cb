"""Reading and writing models: ONNX, TensorFlow, `.cotan` files, and C."""
