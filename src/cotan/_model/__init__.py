"""Graphs built by hand, and `Model`: a graph with named inputs, weights and outputs."""

from cotan._model.model import Model
from cotan._model.placeholders import gradients, placeholder, replace, variable, variables

__all__ = ["Model", "gradients", "placeholder", "replace", "variable", "variables"]
