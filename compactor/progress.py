"""How a long operation tells its caller how far it has got."""

from collections.abc import Callable
from contextlib import AbstractContextManager

# Takes a label and the total amount of work, and gives a function to call with each amount done.
type Progress = Callable[[str, int], AbstractContextManager[Callable[[int], None]]]
