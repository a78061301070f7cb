"""Graphs built by hand, and `Model`: a graph with named inputs, weights and outputs."""

from cotan._model.graphs import gradients, placeholder, replace, variable, variables
from cotan._model.model import Model

__all__ = ["Model", "gradients", "placeholder", "replace", "variable", "variables"]
