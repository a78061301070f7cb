"""Neural-network functions and layers."""

from cotan._nn.activations import elu, gelu, leaky_relu, log_sigmoid, relu, sigmoid, silu, softplus
from cotan._nn.convolution import avg_pool, conv, conv_transpose, max_pool
from cotan._nn.dropout import dropout
from cotan._nn.layers import GRU, LSTM, Conv, Embedding, LayerNorm, Linear, MultiHeadAttention
from cotan._nn.normalization import batch_norm, batch_statistics, layer_norm, rms_norm
from cotan._nn.probabilities import attention, cross_entropy, log_softmax, softmax
from cotan._nn.recurrent import gru, lstm

__all__ = [
    "Conv",
    "Embedding",
    "GRU",
    "LSTM",
    "LayerNorm",
    "Linear",
    "MultiHeadAttention",
    "attention",
    "avg_pool",
    "batch_norm",
    "batch_statistics",
    "conv",
    "conv_transpose",
    "cross_entropy",
    "dropout",
    "elu",
    "gelu",
    "gru",
    "layer_norm",
    "leaky_relu",
    "log_sigmoid",
    "log_softmax",
    "lstm",
    "max_pool",
    "relu",
    "rms_norm",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
]
