"""Patterns, and the ways in which they match."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from types import EllipsisType
from typing import Any, NamedTuple, TypeAlias

import attrs
import numpy as np

from opgraph.errors import UsageError
from opgraph.graph import Node, Op, Value
from opgraph.ops.pooling.ngraph import PoolNode
from opgraph.passes.rewrite.attribute_matching import is_like, tests_for
from opgraph.passes.scope import OpClassCache, may_be_uniform, uniform_value
from opgraph.types import Array

_GLANCE = 3  # nodes upstream that a quick look goes; round diamonds, its time doubles with each
_Classes: TypeAlias = type[Op] | type[PoolNode]
PatternLike: TypeAlias = "ValuePattern | str | complex | Sequence[object] | np.ndarray[Any] | np.generic | None"


class MatchedNode(NamedTuple):
    """A node that a pattern has matched, and those of its inputs of which the pattern says nothing."""

    pattern: Pattern
    node: Node
    unmentioned: Sequence[Value | None]


class PartialMatch(NamedTuple):
    """A match so far. The outermost node is first."""

    bound: dict[str, Value]
    hits: tuple[MatchedNode, ...] = ()

    def binding(self, name: str, value: Value) -> list[PartialMatch]:
        if not name or self.bound.get(name) is value:
            return [self]
        return [] if name in self.bound else [PartialMatch({**self.bound, name: value}, self.hits)]


EMPTY_MATCH = PartialMatch({})


class ValuePattern:
    """Stands for one input of a node. `a | b` matches what either does."""

    def _matches(self, value: Value | None, user: Node | None, found: PartialMatch) -> Iterable[PartialMatch]:
        raise NotImplementedError

    def _may_match(self, value: Value | None, depth: int = _GLANCE) -> bool:
        """A quick look at the ops alone. It is seldom True, and only then are the ways to match worked out."""
        return value is not None

    def _admits(self, kind: type[Op]) -> bool:
        """Whether the outermost node can have such an op."""
        return False

    def _parts(self) -> Sequence[ValuePattern]:
        return ()

    def _own_names(self) -> Sequence[str]:
        return ()

    def __or__(self, other: PatternLike) -> AnyOf:
        return AnyOf(self, other)

    def __ror__(self, other: PatternLike) -> AnyOf:
        return AnyOf(other, self)


def all_parts(outermost: ValuePattern) -> list[ValuePattern]:
    parts, stack = {id(outermost): outermost}, [outermost]
    while stack:
        fresh = {id(part): part for part in stack.pop()._parts() if id(part) not in parts}
        parts |= fresh
        stack += fresh.values()
    return list(parts.values())


def names_in(outermost: ValuePattern) -> set[str]:
    return {name for part in all_parts(outermost) for name in part._own_names() if name}


@attrs.frozen(repr=False)
class _Name(ValuePattern):
    name: str

    def _matches(self, value: Value | None, user: Node | None, found: PartialMatch) -> Iterable[PartialMatch]:
        return () if value is None else found.binding(self.name, value)

    def _own_names(self) -> Sequence[str]:
        return [self.name]

    def __repr__(self) -> str:
        return repr(self.name)


@attrs.frozen(repr=False)
class Const(_Name):
    """Matches a constant, and binds it to a name."""

    def _matches(self, value: Value | None, user: Node | None, found: PartialMatch) -> Iterable[PartialMatch]:
        return () if value is None or value.tensor is None else found.binding(self.name, value)

    def _may_match(self, value: Value | None, depth: int = _GLANCE) -> bool:
        return value is not None and value.tensor is not None

    def __repr__(self) -> str:
        return f"Const({self.name!r})"


@attrs.frozen(repr=False)
class Uniform(_Name):
    """Matches what `uniform_value` may know the number of."""

    def _matches(self, value: Value | None, user: Node | None, found: PartialMatch) -> Iterable[PartialMatch]:
        return found.binding(self.name, value) if value is not None and may_be_uniform(value) else ()

    def _may_match(self, value: Value | None, depth: int = _GLANCE) -> bool:
        return value is not None and may_be_uniform(value)


class _Absent(ValuePattern):
    def _matches(self, value: Value | None, user: Node | None, found: PartialMatch) -> Iterable[PartialMatch]:
        return [found] if value is None else ()

    def _may_match(self, value: Value | None, depth: int = _GLANCE) -> bool:
        return value is None

    def __repr__(self) -> str:
        return "None"


class _Literal(ValuePattern):
    """Numbers, as the constant's own element type holds them."""

    def __init__(self, numbers: Array) -> None:
        self._numbers = numbers

    def _matches(self, value: Value | None, user: Node | None, found: PartialMatch) -> Iterable[PartialMatch]:
        if value is None or value.tensor_type.known_dims is None:
            return ()
        if self._numbers.ndim:
            have = value.constant if value.tensor_type.static_shape == self._numbers.shape else None
        else:
            have = uniform_value(value) if _acts_as_a_scalar(value, user) else None
        if have is None:
            return ()
        with np.errstate(all="ignore"):
            wanted = self._numbers.astype(value.dtype.numpy) if value.dtype.is_float else self._numbers
        return [found] if np.all(wanted == have) else ()

    def _may_match(self, value: Value | None, depth: int = _GLANCE) -> bool:
        return value is not None and may_be_uniform(value)

    def __repr__(self) -> str:
        return repr(self._numbers.tolist())


def _acts_as_a_scalar(value: Value, user: Node | None) -> bool:
    """Whether a tensor of equal elements gives its user the shape that one number would."""
    dims = value.tensor_type.dims
    if not dims or user is None or not user.op.is_elementwise:
        return not dims
    others = (x.tensor_type.known_dims for x in user.inputs if x is not None and x is not value)
    return any(
        len(other) >= len(dims) and all(a in (1, b) for a, b in zip(dims[::-1], other[::-1]))
        for other in others
        if other is not None
    )


def _part(given: object) -> ValuePattern:
    if isinstance(given, ValuePattern):
        return given
    if isinstance(given, str):
        return _Name(given)
    if given is None:
        return _Absent()
    if isinstance(given, int | float | complex | list | tuple | np.ndarray | np.generic):
        numbers = np.asarray(given, object)
        if all(isinstance(item, int | float | complex | np.number | np.bool_) for item in numbers.flat):
            return _Literal(np.asarray(given))
    raise UsageError(f"a pattern's input must be a name, a pattern, numbers, None or a last ..., found {given!r}")


class AnyOf(ValuePattern):
    """Matches what any of its options does. The first is tried first."""

    def __init__(self, *options: PatternLike) -> None:
        self._options = [_part(option) for option in options]

    def _matches(self, value: Value | None, user: Node | None, found: PartialMatch) -> Iterable[PartialMatch]:
        return [more for option in self._options for more in option._matches(value, user, found)]

    def _may_match(self, value: Value | None, depth: int = _GLANCE) -> bool:
        for option in self._options:
            if option._may_match(value, depth):
                return True
        return False

    def _admits(self, kind: type[Op]) -> bool:
        return any(option._admits(kind) for option in self._options)

    def _parts(self) -> Sequence[ValuePattern]:
        return self._options

    def __repr__(self) -> str:
        return " | ".join(map(repr, self._options))


class Maybe(AnyOf):
    """Matches an input that is there, or is left out. `Match.get` gives None for the names of one left out."""

    def __init__(self, present: PatternLike) -> None:
        super().__init__(present, None)

    def __repr__(self) -> str:
        return f"Maybe({self._options[0]!r})"


class Pattern(ValuePattern):
    """Matches a node whose op `is_a` class, or equals an op, and whose first inputs match in turn.

    An input is a pattern, a `Const`, numbers, None for one that is left out, or a name, which matches any value, and
    the same one wherever it appears. A last `...` says that the rule sees to any further inputs. A commutative op
    matches its inputs in either order.

    `bind` names the matched value or, as a tuple, the node's outputs. `output` says which output is matched.
    Nothing outside the match may use an inner node, unless it is `shared`. An `optional` node may be missing, with
    its first input in its place. `only` narrows the classes by their traits, and `where` the ops. Any other keyword
    is an attribute, and its value or a test of it.
    """

    def __init__(
        self,
        op: Op | _Classes | tuple[_Classes, ...],
        *inputs: PatternLike | EllipsisType,
        bind: str | tuple[str, ...] = "",
        shared: bool = False,
        only: Callable[[type[Op]], bool] | None = None,
        where: Callable[[Any], bool] | None = None,
        optional: bool = False,
        output: int | None = None,
        **attributes: object,
    ) -> None:
        self._op, self._bind, self._shared, self._only, self._where = op, bind, shared, only, where
        self._optional, self._output, self._given_attributes = optional, output, attributes
        self._sees_to_the_rest = bool(inputs) and inputs[-1] is ...
        self._inputs = [_part(given) for given in inputs[: len(inputs) - self._sees_to_the_rest]]
        self._classes = (type(op),) if isinstance(op, Op) else op if isinstance(op, tuple) else (op,)
        if not all(isinstance(kind, type) and issubclass(kind, Op | PoolNode) for kind in self._classes):
            raise UsageError(f"a pattern starts with an op, an op class or a tuple of classes, found {op!r}")
        if optional and not self._inputs:
            raise UsageError("an optional pattern needs an input to take its place")
        self._tests = tests_for(list(map(_op_class, self._classes)), attributes) if attributes else []
        if isinstance(op, Op):
            self._tests.append(functools.partial(is_like, op))
        if where is not None:
            self._tests.append(where)
        self._admitted = OpClassCache(self._is_of_class)
        self._choosy_inputs = [(at, part) for at, part in enumerate(self._inputs) if type(part) is not _Name]

    def _is_of_class(self, kind: type[Op]) -> bool:
        # A later version of nGraph's inherits from an earlier one, but is another op.
        fits = (kind.is_a(each) if issubclass(each, Op) else kind is each.op_class for each in self._classes)
        return any(fits) and (self._only is None or self._only(kind))

    def _admits(self, kind: type[Op]) -> bool:
        return self._admitted[kind] or (self._optional and self._inputs[0]._admits(kind))

    def _parts(self) -> Sequence[ValuePattern]:
        return self._inputs

    def _own_names(self) -> Sequence[str]:
        return self._bind if isinstance(self._bind, tuple) else [self._bind]

    def _may_match(self, value: Value | None, depth: int = _GLANCE) -> bool:
        if value is None:
            return False
        node = value.node
        if self._admitted[type(node.op)]:
            inputs = node.inputs
            if not depth or self._may_take(inputs, depth - 1):
                return True
            if node.op.is_commutative and self._may_take(inputs[::-1], depth - 1):
                return True
        return self._optional and self._inputs[0]._may_match(value, depth)

    def _may_take(self, inputs: Sequence[Value | None], depth: int) -> bool:
        for at, part in self._choosy_inputs:
            if not part._may_match(inputs[at] if at < len(inputs) else None, depth):
                return False
        return True

    def _matches(self, value: Value | None, user: Node | None, found: PartialMatch) -> Iterable[PartialMatch]:
        if value is None:
            return ()
        op, ways = value.node.op, list[PartialMatch]()
        is_of_kind = value.index == (self._output or 0) and self._admitted[type(op)]
        if is_of_kind and (not self._tests or all(test(op) for test in self._tests)):
            ways = self._node_matches(value, found)
        return [*ways, *self._inputs[0]._matches(value, user, found)] if self._optional else ways

    def _node_matches(self, value: Value, found: PartialMatch) -> list[PartialMatch]:
        node = value.node
        for hit in found.hits:
            if hit.pattern is self and hit.node is node:  # the other way round a diamond
                return [found]
        ways = self._with_outputs_bound(value, found) if self._bind else [found]
        inputs, count = node.inputs, len(self._inputs)
        may_swap = node.op.is_commutative and count and inputs != inputs[::-1]
        whole = []
        for order in (inputs, inputs[::-1]) if may_swap else (inputs,):
            if may_swap and not self._may_take(order, 0):
                continue
            hit = MatchedNode(self, node, () if self._sees_to_the_rest else order[count:])
            partial = [PartialMatch(way.bound, (*way.hits, hit)) for way in ways]
            for at, part in enumerate(self._inputs):
                actual = order[at] if at < len(order) else None
                if not (partial := [more for way in partial for more in part._matches(actual, node, way)]):
                    break
            whole += partial
        return whole

    def _with_outputs_bound(self, value: Value, found: PartialMatch) -> list[PartialMatch]:
        outputs = value.node.outputs if isinstance(self._bind, tuple) else [value]
        ways = [found] if len(outputs) >= len(self._own_names()) else []
        for name, output in zip(self._own_names(), outputs):
            ways = [more for way in ways for more in way.binding(name, output)]
        return ways

    def __repr__(self) -> str:
        head = repr(self._op) if isinstance(self._op, Op) else " | ".join(kind.__name__ for kind in self._classes)
        flags = {"bind": self._bind, "shared": self._shared, "optional": self._optional, "output": self._output}
        tests = {"only": self._only, "where": self._where}
        settings = {name: given for name, given in (flags | tests).items() if given} | self._given_attributes
        texts = [f"{name}={getattr(given, '__name__', None) or repr(given)}" for name, given in settings.items()]
        return f"Pattern({', '.join([head, *map(repr, self._inputs), *['...'] * self._sees_to_the_rest, *texts])})"


class UserOf(Pattern):
    """Matches a node of a kind that `only` allows, if an op of this class makes one of its several inputs."""

    def __init__(self, maker: type[Op], only: Callable[[type[Op]], bool]) -> None:
        super().__init__(Op, only=only)
        self._maker = Pattern(maker)

    def _may_take(self, inputs: Sequence[Value | None], depth: int) -> bool:
        return len(inputs) > 1 and any(map(self._maker._may_match, inputs))


def _op_class(kind: _Classes) -> type[Op]:
    return kind if issubclass(kind, Op) else kind.op_class


def is_self_contained(found: PartialMatch, results: Sequence[Value]) -> bool:
    """Whether nothing outside a match uses its inner nodes, nor an outermost one's outputs that it does not name."""
    if len(found.hits) == 1 and len(found.hits[0].node.outputs) == 1:
        return True
    inside = {hit.node for hit in found.hits}
    for pattern, node, _ in found.hits:
        if any(value.node is node for value in results):
            if len(node.outputs) == 1 or pattern._output is not None or isinstance(pattern._bind, tuple):
                continue
        elif pattern._shared:
            continue
        for value in node.outputs:
            if value in results or not value.is_used:
                continue
            most_uses = sum(len(each.operands) for each in inside)
            if value.is_output or value.use_count > most_uses or not inside.issuperset(value.users):
                return False
    return True
