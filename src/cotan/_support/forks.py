"""`os.register_at_fork`, which has nothing to do on a system without `fork`."""

import os
from collections.abc import Callable

register_at_fork: Callable[..., None] = getattr(os, "register_at_fork", lambda **handlers: None)
