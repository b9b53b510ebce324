"""The unit of work that `run` maps over a batch."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from typing import Any

from jax import Array


class Task(ABC):
    """A function of one series, in stages. Subclasses are frozen dataclasses.

    Every series goes through the first stage, and only those that a stage leaves unfinished
    through the next. All stages return the same pytree of the same shapes.
    """

    reassociate = False
    """Whether a compiler may reorder the arithmetic, which lets it vectorise sums."""

    sampled = False
    """Whether every output has one value for each sample, on its last axis."""

    def stages(self, shared: Any) -> Sequence[Hashable]:
        """The stages, given for each argument whether all series share it."""
        return (None,)

    def cost(self, stage: Any, length: int) -> int:
        """About how many numbers the stage keeps in memory for each of `length` samples."""
        return 1

    def skips(self, stage: Any, preview: Any) -> bool:
        """Whether NumPy arguments of a few series show that trying this stage would be a waste."""
        return False

    @abstractmethod
    def __call__(self, stage: Any, arguments: Any) -> tuple[Any, Array | None]:
        """One series' outputs, and whether it is unfinished."""

    def follow(self, arguments: Any, outputs: Any) -> Any:
        """`outputs` again, as a differentiable function of `arguments`. Needed with stages."""
        raise NotImplementedError

    def differentiable(self, outputs: Any) -> Array:
        """Whether this series' outputs have derivatives. Needed with stages."""
        raise NotImplementedError
