"""Topological order: finding one without recursion, and keeping one through edits."""

import heapq
import itertools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Protocol, TypeVar

# Ranks start this far apart, so that an edit nearly always finds room between them.
INDEX_GAP = 1 << 40
_STEP = INDEX_GAP >> 10
SINK_INDEX = 1 << 200  # that of the node which holds a graph's outputs
by_order_index = operator.attrgetter("_order_index")


class _Ranked(Protocol):
    _order_index: int


_T = TypeVar("_T")
_R = TypeVar("_R", bound=_Ranked)


def topological_sort(
    roots: Iterable[_T], before: Callable[[_T], Sequence[_T]], on_cycle: Callable[[_T], Exception]
) -> list[_T]:
    """The roots and all that must come before them, keeping the roots' order where that allows."""
    done: dict[_T, None] = {}
    for root in roots:
        if root in done:
            continue
        nearest = before(root)
        if all(map(done.__contains__, nearest)):  # as it is throughout, if the roots are in order already
            done[root] = None
            continue
        path = {root: iter(nearest)}
        stack = [root]
        while stack:
            for earlier in path[stack[-1]]:
                if earlier not in done:
                    if earlier in path:
                        raise on_cycle(earlier)
                    path[earlier] = iter(before(earlier))
                    stack.append(earlier)
                    break
            else:
                item = stack.pop()
                del path[item]
                done[item] = None
    return list(done)


def make_room(fresh: Sequence[_R], low: int, users: Iterable[_R], after: Callable[[_R], Iterable[_R]]) -> dict[_R, int]:
    """Ranks above `low` for some new items, and for as many of `users` and their followers as must move behind them.

    A run of k items moves until it has room for k squared. As in Dietz and Sleator's lists, crowding one place again
    and again then stays cheap.
    """
    ties = itertools.count()
    seen = dict.fromkeys(users)
    waiting = [(user._order_index, next(ties), user) for user in seen]
    heapq.heapify(waiting)
    moved: list[_R] = []
    while waiting and waiting[0][0] - low <= (len(fresh) + len(moved) + 1) ** 2:
        moved.append(heapq.heappop(waiting)[2])
        for follower in after(moved[-1]):
            if follower not in seen:
                seen[follower] = None
                heapq.heappush(waiting, (follower._order_index, next(ties), follower))
    step = (waiting[0][0] - low) // (len(fresh) + len(moved) + 1) if waiting else INDEX_GAP
    if not moved:
        step = min(step, _STEP)  # stay near the place of the edit
    ranks = {item: low + at * step for at, item in enumerate(fresh, 1)}
    for at, item in enumerate(moved, len(fresh) + 1):
        ranks[item] = max(low + at * step, item._order_index)  # never earlier, as it has other inputs
    return ranks
