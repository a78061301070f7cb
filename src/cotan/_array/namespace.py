"""Every public array function, gathered for `cotan` to export and for NumPy's calls to find."""

# ruff: noqa: F403
from cotan._array.creation import *
from cotan._array.dtypes import *
from cotan._array.einsum import *
from cotan._array.elementwise import *
from cotan._array.gathering import *
from cotan._array.joining import *
from cotan._array.matrices import *
from cotan._array.padding import *
from cotan._array.products import *
from cotan._array.reductions import *
from cotan._array.sampled import *
from cotan._array.searching import *
from cotan._array.sets import *
from cotan._array.shapes import *
from cotan._array.sorting import *
from cotan._array.statistics import *
