"""Type aliases shared by every layer of the package."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # Aliases are evaluated lazily, and `risan --help` must not import NumPy.
    from numpy.typing import NDArray

type Array = NDArray[Any]
type Tensor = Any  # A tensor of the active Keras backend, or a NumPy array.
type Namespace = Any  # `numpy` or `keras.ops`, for functions that run in both.
type Json = dict[str, Any]
type PathLike = str | os.PathLike[str]
type MessageCallback = Callable[[str], object]
