"""Layers: trees of weights that can be called. `init` draws new weights, which are float32 unless asked otherwise.

Stored pickles of layers name this module, so each class must stay importable from it.
"""

from cotan._nn.layers.attention import MultiHeadAttention
from cotan._nn.layers.feedforward import Conv, Embedding, Linear
from cotan._nn.layers.normalization import GroupNorm, LayerNorm, RMSNorm
from cotan._nn.layers.recurrent import GRU, LSTM

__all__ = ["GRU", "LSTM", "Conv", "Embedding", "GroupNorm", "LayerNorm", "Linear", "MultiHeadAttention", "RMSNorm"]
