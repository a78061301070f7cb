"""The primitives, a file per family. Each op is defined in one place, with a function that applies it."""

from cotan._ops import functions as functions  # fills the table of elementwise functions
from cotan._ops import mutual_rules as mutual_rules  # completes the basic ops
from cotan._ops import operators as operators  # installs Tensor's arithmetic, which the rules use
from cotan._ops import updating as updating  # completes Slice
