"""Neural-network functions and layers."""

from cotan._nn.activations import elu, gelu, leaky_relu, log_sigmoid, relu, sigmoid, silu, softplus
from cotan._nn.attention import KVCache, attention, rotary_embedding
from cotan._nn.convolution import avg_pool, conv, conv_transpose, max_pool
from cotan._nn.dropout import dropout
from cotan._nn.layers import GRU, LSTM, Conv, Embedding, GroupNorm, LayerNorm, Linear, MultiHeadAttention, RMSNorm
from cotan._nn.normalization import batch_norm, batch_statistics, group_norm, layer_norm, rms_norm
from cotan._nn.probabilities import cross_entropy, log_softmax, softmax
from cotan._nn.recurrent import gru, lstm

__all__ = [
    "Conv",
    "Embedding",
    "GRU",
    "GroupNorm",
    "KVCache",
    "LSTM",
    "LayerNorm",
    "Linear",
    "MultiHeadAttention",
    "RMSNorm",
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
    "group_norm",
    "gru",
    "layer_norm",
    "leaky_relu",
    "log_sigmoid",
    "log_softmax",
    "lstm",
    "max_pool",
    "relu",
    "rms_norm",
    "rotary_embedding",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
]
