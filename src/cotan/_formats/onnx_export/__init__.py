"""Saving as ONNX. Each op is rewritten into ONNX operators while it is traced, and the result is then printed."""
