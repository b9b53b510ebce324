"""A progress bar that appears only once the work has proved long."""

import time
from typing import Any, Self

PATIENCE = 2.0
"""Seconds of work before the bar appears."""


class Progress:
    def __init__(self, series: int = 0, wanted: bool | None = False) -> None:
        """`wanted=None` shows the bar only in a terminal or a notebook."""
        self.series, self.wanted, self.done = series, wanted, 0
        self.start = time.monotonic()
        self.bar: Any = None

    def advance(self, finished: int) -> None:
        self.done += finished
        if self.bar is not None:
            self.bar.update(finished)
        elif (
            self.wanted is not False
            and self.done < self.series
            and time.monotonic() - self.start >= PATIENCE
        ):
            from tqdm.auto import tqdm

            self.bar = tqdm(
                desc="Fitting",
                total=self.series,
                initial=self.done,
                unit=" series",
                unit_scale=True,
                disable=None if self.wanted is None else False,
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        if self.bar is not None:
            self.bar.close()
