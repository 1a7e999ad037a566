"""Gives a model's data-dependent sizes the same names, whatever sizes and values its inputs have been given.

By default such sizes are numbered in the order in which inference meets them. Once an input is fixed, one may become a
number, and the next would inherit its name. Or another node may be the first to lack a formula: the largest element of
a tensor of shape `[N]` is `reducemax_0`, but at `N = 1` it is the only element, which has a symbol already.

So the names are taken from a *reference*, which is the model as its file declares it:

- A new symbol gets the name that the reference has at the same `Place`.
- Where the reference has a symbol for an element, and uses it as a size, the changed model gets a symbol too, unless
  the element no longer depends on the data.
- A symbol that the reference lacks is named after its place. `cast_52_1` is element or axis 1 of tensor number 52.

The reference is loaded and inferred only once a model turns out to have data-dependent sizes.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING

from opgraph.dims.atoms import Origin, Symbol
from opgraph.graph.inference.engine import Inference
from opgraph.graph.inference.places import Occurrence, Place, PlaceKind, data_symbols_in, occurrences, tensors_by_scope
from opgraph.graph.names import Namer
from opgraph.graph.node import Node
from opgraph.graph.op import Op
from opgraph.graph.value import Value

if TYPE_CHECKING:
    from opgraph.graph.graph import Graph

# A symbol that stands at a place by itself has the key `(place, 0, 0)`. If it is one of the `n` symbols that first
# occur within a formula, it has `(place, i, n)`.
_Key = tuple[Place, int, int]


class ReferenceNames:
    """The names that a model's data-dependent symbols have in its reference.

    Args:
        inference: The result for the reference.

    Attributes:
        sizes: For each name that occurs in a dim or a number of trips, the first place where it stands by itself, or
            None if there is no such place.
        own_elements: What `Session.own_elements` is to be for a changed copy of the model.
    """

    def __init__(self, inference: Inference) -> None:
        found = list(occurrences(inference))
        self.names = {key: symbol.name for key, symbol in _keyed_symbols(found, lambda symbol: True)}
        self.tensor_numbers = {tensor: number for number, tensor in enumerate(tensors_by_scope(inference.graph))}
        self.sizes: dict[str, Place | None] = {
            symbol.name: None for item in found if item.is_size for symbol in data_symbols_in(item.formula)
        }
        self.own_elements: dict[str, dict[tuple[int, int], bool]] = {}
        makers: dict[Symbol, Op] = {}
        holders: dict[Symbol, set[Value]] = {}
        for item in found:
            symbol, place = item.symbol, item.place
            if symbol is None or symbol.name not in self.sizes:
                continue
            self.sizes[symbol.name] = self.sizes[symbol.name] or place
            if place.kind is PlaceKind.ELEMENT and symbol.origin is Origin.VALUE:
                # Equal nodes share a symbol, so a later node has made it too, unless it has it from an operand.
                node = item.value.node
                is_passed_on = not holders.setdefault(symbol, set()).isdisjoint(node.operands)
                is_made_here = makers.setdefault(symbol, node.op) == node.op and not is_passed_on
                holders[symbol].add(item.value)
                self.own_elements.setdefault(place.tensor, {})[place.position, place.length] = is_made_here


class Reference:
    """The model whose names a graph's data-dependent sizes take. It is loaded on first use.

    Args:
        graph: The graph, with its inputs as they are now.
        load: Returns the model as its file declares it.
        is_changed: Whether the graph differs from that. If not, its own inference can serve.
    """

    def __init__(self, graph: Graph, load: Callable[[], Graph], is_changed: bool) -> None:
        self.load = load
        self.names: ReferenceNames | None = None
        self._unchanged_revision = None if is_changed else graph._revision

    def is_same_as(self, graph: Graph) -> bool:
        """Return whether the graph still is what `load` would return."""
        return graph._revision == self._unchanged_revision


class StableNamer(Namer):
    """Names the symbols of one inference after those of a reference.

    A symbol needs a name when a shape rule makes it, but its place is known only once the rule has returned. So a node
    that makes symbols is inferred twice: first with provisional names, and after `prepare` with the final ones.

    Args:
        reference: The names to give.
        taken: The names of the inputs' sizes.
        preferred: Maps a name that the reference lacks to the name to return in its place.
    """

    def __init__(self, reference: ReferenceNames, taken: Iterable[str], preferred: Mapping[str, str]) -> None:
        self._reference = reference
        self._reserved = set(reference.names.values())
        self._given = set(taken)
        super().__init__([*self._given, *self._reserved], mark="new")
        self._declared = preferred
        self._provisional: dict[str, str] = {}  # The stem of each name that the current node has been given.
        self._prepared: deque[str] = deque()

    def name(self, stem: str) -> str:
        """Return the next of the prepared names, or else a provisional one."""
        if self._prepared:
            return self._prepared.popleft()
        name = super().name(stem)
        self._provisional[name] = stem
        return name

    def prepare(self, inference: Inference, node: Node) -> bool:
        """Choose the final names for the symbols that a node has just made, and return whether it has made any."""
        stems, self._provisional = self._provisional, {}
        if not stems or not node.outputs:
            return False
        keyed = list(_keyed_symbols(occurrences(inference, [node]), lambda symbol: symbol.name in stems))
        numbers = self._reference.tensor_numbers
        choices = [(symbol.name, self._reference.names.get(key)) for key, symbol in keyed]
        for (place, _, _), symbol in keyed:
            number = numbers.get((place.scope, place.tensor))
            if number is not None:
                choices.append((symbol.name, self._unreserved(f"{stems[symbol.name]}_{number}_{place.position}")))
        # What is left stands in a function, or was only needed while the rule ran.
        number = numbers.get(((), node.outputs[0].name))
        if number is not None:
            for index, (name, stem) in enumerate(stems.items()):
                choices.append((name, self._unreserved(f"{stem}_{number}_inner{index}")))

        final: dict[str, str] = {}
        for provisional, choice in choices:
            if choice is not None and provisional not in final and choice not in self._given:
                final[provisional] = choice
                self._given.add(choice)
        self._prepared = deque(final.get(name, name) for name in stems)
        return True

    def without_reserved(self, renames: Mapping[str, str]) -> dict[str, str]:
        """Return those of the renames that neither change nor take a name of the reference."""
        return {old: new for old, new in renames.items() if self._reserved.isdisjoint([old, new])}

    def _unreserved(self, name: str) -> str | None:
        return None if name in self._reserved else self._declared.get(name, name)


def _keyed_symbols(found: Iterable[Occurrence], is_wanted: Callable[[Symbol], bool]) -> Iterator[tuple[_Key, Symbol]]:
    """Yield each wanted symbol with its key, wherever it stands by itself and where it first occurs."""
    seen: set[Symbol] = set()
    for item in found:
        symbol = item.symbol
        if symbol is None:
            new = [symbol for symbol in data_symbols_in(item.formula) if symbol not in seen and is_wanted(symbol)]
            seen.update(new)
            yield from (((item.place, index, len(new)), symbol) for index, symbol in enumerate(new))
        elif is_wanted(symbol):
            seen.add(symbol)
            yield (item.place, 0, 0), symbol
