"""A table that attaches entries, usually functions, to op classes from outside those classes.

What concerns only one format or one transform does not belong on the op. The lowerings, the ONNX adapters, the
OpenVINO exporters and the batching rules are each kept in an `OpTable`, which their modules fill through decorators
when they are imported.
"""

from collections.abc import Callable, Iterable
from typing import Generic, TypeVar, cast

from opgraph.graph.op import Op

_Entry = TypeVar("_Entry")
_Function = TypeVar("_Function", bound=Callable[..., object])


class OpTable(Generic[_Entry]):
    """Entries by op class, in the order in which they were added. A class may have several.

    The three lookups differ in what a subclass inherits. `matching` is for entries that rely on what an op computes,
    `nearest` is for entries that rely only on its attributes, and with `exact` a subclass inherits nothing.

    Example:
        >>> table = OpTable()
        >>> table.add([ops.Relu, ops.Tanh], "activation")
        >>> table.add([og.Op], "any op")
        >>> table.matching(ops.Relu())
        ['activation', 'any op']
        >>> table.nearest(ops.Add), table.exact(ops.Add)
        ('any op', None)

    Attributes:
        op_classes: Every class that an entry was added for, as a tuple that suits `isinstance`.
    """

    def __init__(self) -> None:
        self.op_classes: tuple[type[Op], ...] = ()
        self._entries: list[tuple[tuple[type[Op], ...], _Entry]] = []
        self._latest: dict[type[Op], _Entry] = {}

    def add(self, op_classes: Iterable[type[Op]], entry: _Entry) -> None:
        """Add one entry for all of these classes, after the existing entries."""
        classes = tuple(op_classes)
        self._entries.append((classes, entry))
        self._latest.update(dict.fromkeys(classes, entry))
        self.op_classes = tuple(self._latest)

    def register(self, *op_classes: type[Op]) -> Callable[[_Function], _Function]:
        """Return a decorator that adds a function as an entry for these classes, and leaves the function unchanged."""

        def decorator(function: _Function) -> _Function:
            self.add(op_classes, cast(_Entry, function))
            return function

        return decorator

    def copy(self) -> "OpTable[_Entry]":
        """Return a table with the same entries, which can be extended without affecting this one."""
        table: OpTable[_Entry] = OpTable()
        for op_classes, entry in self._entries:
            table.add(op_classes, entry)
        return table

    def matching(self, op: Op) -> list[_Entry]:
        """Return every entry for the op's class or one of its bases, oldest first.

        The test is `Op.is_a`. A custom subclass of a built-in op may compute something else, so it does not get the
        entries of that op. It does get those that were added for `Op` itself.
        """
        return [entry for op_classes, entry in self._entries if op.is_a(op_classes)]

    def nearest(self, op_class: type[Op]) -> _Entry | None:
        """Return the latest entry of the class, or else of its closest base that has one, or else None."""
        for base in op_class.__mro__:
            if base in self._latest:
                return self._latest[base]
        return None

    def exact(self, op_class: type[Op]) -> _Entry | None:
        """Return the latest entry that was added for this very class, or None."""
        return self._latest.get(op_class)


class OpClassCache(dict[type[Op], _Entry]):
    """A dict that computes its entry for an op class on the first lookup. Later lookups cost no Python call."""

    def __init__(self, compute: Callable[[type[Op]], _Entry]) -> None:
        self._compute = compute

    def __missing__(self, op_class: type[Op]) -> _Entry:
        self[op_class] = entry = self._compute(op_class)
        return entry
