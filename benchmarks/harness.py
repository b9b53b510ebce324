"""Timing jaxfit beside its peers, and checking that they agree."""

import importlib.util
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np


def assert_close(ours, theirs):
    np.testing.assert_allclose(ours, theirs, rtol=1e-6, atol=1e-8)


@dataclass
class Peer:
    name: str
    run: Callable[[], Any]
    """The timed call."""
    check: Callable[[Any, Any], str | None]
    """Given jaxfit's answer and the peer's, raises if they disagree. It may return a remark."""
    needs: str = "numpy"
    """The module without which the peer is skipped."""
    share: float = 1.0
    """The part of the batch that the peer is given. Its time is scaled up to the whole."""


@dataclass
class Row:
    work: str
    run: Callable[[], Any]
    data: list
    """The arrays that any fit must read."""
    peers: list[Peer]
    target: float | None = None
    """How many times faster than the fastest peer jaxfit aims to be."""


def read(fit):
    """The fields that a timed call reads."""
    return fit.params, fit.stderr, fit.r2, fit.status


def seconds(function, budget):
    """The best time of the calls that fit in `budget` seconds, and at least one."""
    best, end = np.inf, time.perf_counter() + budget
    while True:
        start = time.perf_counter()
        jax.block_until_ready(function())
        now = time.perf_counter()
        best = min(best, now - start)
        if now > end:
            return best


read_once = jax.jit(lambda arrays: [array.sum() for array in arrays])


def figure(value):
    return f"{value:,.{0 if value >= 100 else 1 if value >= 2 else 2}f}"


def measure(row, rounds):
    """The row's cells: work, jaxfit's time, one read, the fastest peer, its time and the ratio."""
    peers = [peer for peer in row.peers if importlib.util.find_spec(peer.needs)]
    answer = row.run()
    remarks = {peer.name: peer.check(answer, peer.run()) for peer in peers}
    arrays = [jax.numpy.asarray(array) for array in row.data]
    calls = [row.run, lambda: read_once(arrays), *(peer.run for peer in peers)]
    # Importing a peer may clear JAX's caches.
    jax.block_until_ready([row.run(), read_once(arrays)])
    # Taking turns exposes every contender to the same noise from the machine.
    times = np.min([[seconds(call, 0.3) for call in calls] for _ in range(rounds)], axis=0) * 1e3
    cells = [row.work, figure(times[0]), figure(times[1])]
    target = "" if row.target is None else f"{row.target:,g}"
    if not peers:
        absent = ", ".join(peer.needs for peer in row.peers)
        return [*cells, f"skipped: no {absent}" if absent else "", "", "", target]
    scaled = times[2:] / [peer.share for peer in peers]
    peer, best = peers[scaled.argmin()], scaled.min()
    name = f"{peer.name}; {remarks[peer.name]}" if remarks[peer.name] else peer.name
    return [*cells, name, figure(best), figure(best / times[0]), target]
