"""Loading TensorFlow's graphs and SavedModels, without TensorFlow."""

from cotan._formats.tensorflow_import.loading import load_tensorflow, outline_of_tensorflow

__all__ = ["load_tensorflow", "outline_of_tensorflow"]
