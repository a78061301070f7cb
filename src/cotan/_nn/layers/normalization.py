"""Layers that normalise."""

from typing import Self

from numpy.typing import ArrayLike, DTypeLike

from cotan._array import namespace as xp
from cotan._array.trees import dataclass, field
from cotan._core.tensor import Tensor
from cotan._ir.dtypes import FLOAT32
from cotan._ir.errors import ArgumentError
from cotan._nn.normalization import group_norm, layer_norm, rms_norm


@dataclass(eq=False)
class LayerNorm:
    """A layer that applies `nn.layer_norm` over the last axis. `init` makes one.

    Attributes:
        scale: A factor for each feature.
        bias: A term for each feature.
        eps: What is added to the variance. It is static.

    Example:
        >>> print(ct.nn.LayerNorm.init(2)([1.0, 5.0]).round(3))
        [-1.  1.]
    """

    scale: Tensor
    bias: Tensor
    eps: float = field(static=True, default=1e-5)

    @classmethod
    def init(cls, features: int, eps: float = 1e-5, dtype: DTypeLike = FLOAT32) -> Self:
        """Make a layer with scale 1 and bias 0.

        Args:
            features: The length of the last axis.
            eps: What is added to the variance.
            dtype: The type of the weights.
        """
        return cls(xp.ones(features, dtype), xp.zeros(features, dtype), eps)

    def __call__(self, x: ArrayLike) -> Tensor:
        """Normalise `[..., features]`."""
        return layer_norm(x, self.scale, self.bias, eps=self.eps)


@dataclass(eq=False)
class RMSNorm:
    """A layer that applies `nn.rms_norm` over the last axis. `init` makes one.

    Attributes:
        scale: A factor for each feature.
        eps: What is added to the mean square. It is static.

    Example:
        >>> print(ct.nn.RMSNorm.init(2)([1.0, 7.0]).round(3))
        [0.2 1.4]
    """

    scale: Tensor
    eps: float = field(static=True, default=1e-5)

    @classmethod
    def init(cls, features: int, eps: float = 1e-5, dtype: DTypeLike = FLOAT32) -> Self:
        """Make a layer with scale 1.

        Args:
            features: The length of the last axis.
            eps: What is added to the mean square.
            dtype: The type of the weights.
        """
        return cls(xp.ones(features, dtype), eps)

    def __call__(self, x: ArrayLike) -> Tensor:
        """Normalise `[..., features]`."""
        return rms_norm(x, self.scale, eps=self.eps)


@dataclass(eq=False)
class GroupNorm:
    """A layer that applies `nn.group_norm`. `init` makes one.

    Attributes:
        scale: A factor for each channel.
        bias: A term for each channel.
        groups: The number of runs of channels. It is static.
        eps: What is added to the variance. It is static.

    Example:
        >>> print(ct.nn.GroupNorm.init(2, 4)([[1.0, 3.0, 10.0, 30.0]]).round(3))
        [[-1.  1. -1.  1.]]
    """

    scale: Tensor
    bias: Tensor
    groups: int = field(static=True)
    eps: float = field(static=True, default=1e-5)

    @classmethod
    def init(cls, groups: int, channels: int, eps: float = 1e-5, dtype: DTypeLike = FLOAT32) -> Self:
        """Make a layer with scale 1 and bias 0.

        Args:
            groups: The number of runs of channels that are normalised separately.
            channels: The number of channels.
            eps: What is added to the variance.
            dtype: The type of the weights.

        Raises:
            ValueError: If `groups` does not divide `channels`.
        """
        if groups < 1 or channels % groups:
            raise ArgumentError(f"GroupNorm: {groups} groups do not divide {channels} channels")
        return cls(xp.ones(channels, dtype), xp.zeros(channels, dtype), groups, eps)

    def __call__(self, x: ArrayLike) -> Tensor:
        """Normalise `[batch, channels, ...]`."""
        return group_norm(x, self.groups, self.scale, self.bias, self.eps)
