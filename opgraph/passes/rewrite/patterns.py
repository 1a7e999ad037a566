"""Patterns, which describe a group of nodes, and the algorithm that matches them.

A pattern is a tree of `ValuePattern` objects, each of which stands for one value. `Pattern` matches the output of a
node and has a child for each input; the other classes are leaves or alternatives. The tree's root matches the
*outermost* node, which computes the result, and matching proceeds upstream from there.

A pattern may match in several ways, so each step takes one `PartialMatch` and returns all the ways to extend it. Take
`Pattern(Mul, "x", Pattern(Sigmoid, "x"))` and the value `Sigmoid(a) * a`:

1. The root matches the Mul. Mul is commutative, so both orders of its inputs are considered.
2. In the order `Sigmoid(a), a`, the second child needs a Sigmoid but meets `a`, so this order fails.
3. In the order `a, Sigmoid(a)`, "x" is bound to `a`. The second child matches the Sigmoid, whose input is the value
   that "x" is already bound to. That gives one match.

Building partial matches is slow, and nearly all attempts fail. So callers first ask `_may_match`, which looks only at
the ops a few nodes upstream, and `index.PatternIndex` remembers its answers for the nearest ones. The underscored
methods are hidden from users, but shared within `opgraph.passes`.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from types import EllipsisType
from typing import Any, NamedTuple, TypeAlias

import attrs
import numpy as np

from opgraph.arguments import check_kind, wrong_kind_error
from opgraph.errors import UsageError
from opgraph.graph import Node, Op, Value
from opgraph.graph.op_table import OpClassCache
from opgraph.ops.pooling.ngraph import PoolNode
from opgraph.ops.pooling.ngraph_adaptive import AdaptiveAvgPoolV8, AdaptiveMaxPoolV8
from opgraph.passes.rewrite.normal_forms import normal_form
from opgraph.passes.rewrite.predicates import attribute_tests, has_equivalent_op, may_be_uniform, uniform_value
from opgraph.types import Array, ElementType

# nGraph's pooling classes are node classes, which name their op in `op_class`. A pattern takes them as it does ops.
_NodeWithOpClass: TypeAlias = PoolNode | AdaptiveAvgPoolV8 | AdaptiveMaxPoolV8
_OpClass: TypeAlias = type[Op] | type[_NodeWithOpClass]
PatternLike: TypeAlias = "ValuePattern | str | complex | Sequence[object] | np.ndarray[Any] | np.generic | None"
Use: TypeAlias = tuple[Node, int]  # A node, and the position of a value among its inputs.

_PRECHECK_DEPTH = 3  # `_may_match` looks this many nodes upstream. Where paths rejoin, each level doubles its time.


class MatchedNode(NamedTuple):
    """A node, the `Pattern` that matched it, and the trailing inputs of the node that the pattern does not mention."""

    pattern: Pattern
    node: Node
    unmentioned_inputs: Sequence[Value | None]


class PartialMatch(NamedTuple):
    """The state of a match so far. It is never changed in place, so that alternatives can share it.

    Attributes:
        bindings: The value that each name is bound to.
        nodes: The matched nodes, the outermost first.
    """

    bindings: dict[str, Value]
    nodes: tuple[MatchedNode, ...] = ()

    def bind(self, name: str, value: Value) -> list[PartialMatch]:
        """Return a list of this match with the name bound, or an empty list if the name is bound to another value."""
        if not name or self.bindings.get(name) is value:
            return [self]
        if name in self.bindings:
            return []
        return [PartialMatch({**self.bindings, name: value}, self.nodes)]


EMPTY_MATCH = PartialMatch({})


class ValuePattern:
    """The base class of everything that can stand for one input in a pattern. `a | b` matches what either does."""

    def _matches(self, value: Value | None, use: Use | None, partial: PartialMatch) -> Iterable[PartialMatch]:
        """Return every way to extend `partial` so that this pattern matches the value.

        `value` is None for an input that is left out. `use` says whose input it is, and is None at the root.
        """
        raise NotImplementedError

    def _may_match(self, value: Value | None, depth: int = _PRECHECK_DEPTH) -> bool:
        """Return False if the ops up to `depth` nodes upstream already rule out a match."""
        return value is not None

    def _can_start_at(self, op_class: type[Op]) -> bool:
        """Return whether the outermost node of a match can have an op of this class."""
        return False

    def _children(self) -> Sequence[ValuePattern]:
        """Return the patterns directly below this one."""
        return ()

    def _own_names(self) -> Sequence[str]:
        """Return the names that this pattern binds itself, without those of its children."""
        return ()

    def __or__(self, other: PatternLike) -> AnyOf:
        return AnyOf(self, other)

    def __ror__(self, other: PatternLike) -> AnyOf:
        return AnyOf(other, self)


def subpatterns(root: ValuePattern) -> list[ValuePattern]:
    """Return the pattern and all the patterns below it, each once."""
    by_id = {id(root): root}
    pending = [root]
    while pending:
        for child in pending.pop()._children():
            if id(child) not in by_id:
                by_id[id(child)] = child
                pending.append(child)
    return list(by_id.values())


def names_in(root: ValuePattern) -> set[str]:
    """Return all the names that a pattern can bind."""
    return {name for pattern in subpatterns(root) for name in pattern._own_names() if name}


def _as_pattern(pattern_like: object) -> ValuePattern:
    """Convert what a user may write as an input of a pattern: a pattern, a name, None, or numbers."""
    if isinstance(pattern_like, ValuePattern):
        return pattern_like
    if isinstance(pattern_like, str):
        return _Name(pattern_like)
    if pattern_like is None:
        return _Absent()
    if isinstance(pattern_like, int | float | complex | list | tuple | np.ndarray | np.generic):
        items = np.asarray(pattern_like, object).flat
        if all(isinstance(item, int | float | complex | np.number | np.bool_) for item in items):
            return _Literal(np.asarray(pattern_like))
    expected = "a name, a pattern, numbers, None or a last ..."
    raise wrong_kind_error(pattern_like, "a pattern's input", expected, "Pattern(ops.Add, 'x', Pattern(ops.Neg, 'y'))")


# The leaves.


@attrs.frozen(repr=False)
class _Name(ValuePattern):
    """Matches any value and binds it to a name. Wherever else the name appears, it must be the same value."""

    name: str

    def __attrs_post_init__(self) -> None:
        check_kind(self.name, str, "name", "a str", "Const('weights'), or the numbers themselves to match a value")

    def _matches(self, value: Value | None, use: Use | None, partial: PartialMatch) -> Iterable[PartialMatch]:
        return () if value is None else partial.bind(self.name, value)

    def _own_names(self) -> Sequence[str]:
        return [self.name]

    def __repr__(self) -> str:
        return repr(self.name)


@attrs.frozen(repr=False)
class Const(_Name):
    """Matches any constant and binds it to a name, as in `Pattern(ops.MatMul, "x", Const("weights"))`.

    Args:
        name: The name under which the `Match` holds the constant.
    """

    def _matches(self, value: Value | None, use: Use | None, partial: PartialMatch) -> Iterable[PartialMatch]:
        return () if value is None or value.tensor is None else partial.bind(self.name, value)

    def _may_match(self, value: Value | None, depth: int = _PRECHECK_DEPTH) -> bool:
        return value is not None and value.tensor is not None

    def __repr__(self) -> str:
        return f"Const({self.name!r})"


@attrs.frozen(repr=False)
class Uniform(_Name):
    """Matches a constant or a ConstantOfShape and binds it. The rule then asks `uniform_value` what fills it."""

    def _matches(self, value: Value | None, use: Use | None, partial: PartialMatch) -> Iterable[PartialMatch]:
        return partial.bind(self.name, value) if value is not None and may_be_uniform(value) else ()

    def _may_match(self, value: Value | None, depth: int = _PRECHECK_DEPTH) -> bool:
        return value is not None and may_be_uniform(value)


class MadeBy(ValuePattern):
    """Matches a value whose op class passes a test, and binds it. Its node is not part of the match.

    This is for a rule that looks at that node itself. The test spares it the calls in which it would find nothing.
    """

    def __init__(self, name: str, only: Callable[[type[Op]], bool]) -> None:
        self._name = name
        self._matches_class = OpClassCache(only)

    def _matches(self, value: Value | None, use: Use | None, partial: PartialMatch) -> Iterable[PartialMatch]:
        return partial.bind(self._name, value) if value is not None and self._may_match(value) else ()

    def _may_match(self, value: Value | None, depth: int = _PRECHECK_DEPTH) -> bool:
        return value is not None and self._matches_class[type(value.node.op)]

    def _own_names(self) -> Sequence[str]:
        return [self._name]

    def __repr__(self) -> str:
        return f"MadeBy({self._name!r})"


class _Absent(ValuePattern):
    """Matches an optional input that is left out."""

    def _matches(self, value: Value | None, use: Use | None, partial: PartialMatch) -> Iterable[PartialMatch]:
        return [partial] if value is None else ()

    def _may_match(self, value: Value | None, depth: int = _PRECHECK_DEPTH) -> bool:
        return value is None

    def __repr__(self) -> str:
        return "None"


class _Literal(ValuePattern):
    """Matches a constant of given numbers, rounded to the constant's own element type if that is a float.

    A single number also matches a tensor full of it, provided that the tensor's shape makes no difference to its user.
    Axes also match if they are counted from the other end.
    """

    def __init__(self, numbers: Array) -> None:
        self._numbers = numbers
        self._rounded: dict[ElementType, Array] = {}  # The numbers, as a constant of each element type holds them.

    def _matches(self, value: Value | None, use: Use | None, partial: PartialMatch) -> Iterable[PartialMatch]:
        if value is None or not may_be_uniform(value) or value.tensor_type.known_dims is None:
            return ()
        if self._numbers.ndim:
            actual = value.constant if value.tensor_type.static_shape == self._numbers.shape else None
        else:
            actual = uniform_value(value) if _acts_as_a_scalar(value, use) else None
        if actual is None:
            return ()
        dtype = value.dtype
        if dtype not in self._rounded:
            with np.errstate(all="ignore"):
                self._rounded[dtype] = self._numbers.astype(dtype.numpy) if dtype.is_float else self._numbers
        expected = self._rounded[dtype]
        is_equal = np.all(expected == actual) if expected.ndim else expected == actual
        return [partial] if is_equal or self._names_same_axes(value, use) else ()

    def _names_same_axes(self, value: Value, use: Use | None) -> bool:
        """Return whether the value is an input of axes, and these numbers name the same ones in another way."""
        actual = value.tensor_type.values
        if use is None or actual is None or not value.dtype.is_integer or self._numbers.dtype.kind not in "iu":
            return False
        expected = tuple(self._numbers.ravel().tolist())
        return normal_form(*use, expected) == normal_form(*use, actual)

    def _may_match(self, value: Value | None, depth: int = _PRECHECK_DEPTH) -> bool:
        return value is not None and may_be_uniform(value)

    def __repr__(self) -> str:
        return repr(self._numbers.tolist())


def _acts_as_a_scalar(value: Value, use: Use | None) -> bool:
    """Return whether the value is a scalar, or broadcasts to the shape of another input of its elementwise user."""
    dims = value.tensor_type.dims
    if not dims:
        return True
    user = None if use is None else use[0]
    if user is None or not user.op.is_elementwise:
        return False
    for other in user.inputs:
        other_dims = None if other is None or other is value else other.tensor_type.known_dims
        if other_dims is None or len(other_dims) < len(dims):
            continue
        if all(dim in (1, other_dim) for dim, other_dim in zip(reversed(dims), reversed(other_dims))):
            return True
    return False


# Alternatives.


class AnyOf(ValuePattern):
    """Matches what any of its options does, trying them in order. `a | b` is short for `AnyOf(a, b)`."""

    def __init__(self, *options: PatternLike) -> None:
        self._options = [_as_pattern(option) for option in options]

    def _matches(self, value: Value | None, use: Use | None, partial: PartialMatch) -> Iterable[PartialMatch]:
        matches: list[PartialMatch] = []
        for option in self._options:
            matches += option._matches(value, use, partial)
        return matches

    def _may_match(self, value: Value | None, depth: int = _PRECHECK_DEPTH) -> bool:
        for option in self._options:
            if option._may_match(value, depth):
                return True
        return False

    def _can_start_at(self, op_class: type[Op]) -> bool:
        return any(option._can_start_at(op_class) for option in self._options)

    def _children(self) -> Sequence[ValuePattern]:
        return self._options

    def __repr__(self) -> str:
        return " | ".join(map(repr, self._options))


class Maybe(AnyOf):
    """Matches an optional input, whether it is present or left out. For one left out, `Match.get` gives None."""

    def __init__(self, present: PatternLike) -> None:
        super().__init__(present, None)

    def __repr__(self) -> str:
        return f"Maybe({self._options[0]!r})"


# Nodes.


class Pattern(ValuePattern):
    """Matches a node by its op, and its leading inputs by further patterns.

    Args:
        op: An op class or a tuple of them, of which the node's op `is_a` one. An op instance also fixes the attributes.
        *inputs: What the node's first inputs must be, in order, or in either order if the op is commutative. Each is a
            pattern, a `Const`, numbers, None for an input that is left out, or a name. A name matches any value, and
            the same one wherever it appears. A last `...` says that the rule takes care of any further inputs.
        bind: A name for the matched value, or a tuple of names for the node's outputs.
        shared: Allow an inner node to be used outside the match too.
        only: A test of the op's class, usually of a trait such as `is_view`.
        where: A test of the op.
        optional: Also match where the node is missing, with the pattern's first input in its place.
        output: Which output of the node to match, if not the first.
        **attributes: For each attribute, the value that it must have, or a test of its value. A value also matches one
            that means the same on the node's inputs, such as a default or an axis that is counted from the other end.

    Raises:
        UsageError: If `op` or an input is none of the above.
        UnexpectedAttributeError: If the op has no such attribute.

    Example:
        >>> from opgraph.passes import Const, Pattern
        >>> Pattern(ops.Add, Pattern(ops.MatMul, "x", Const("w")), Const("bias"), optional=True)
        Pattern(Add, Pattern(MatMul, 'x', Const('w')), Const('bias'), optional=True)
    """

    def __init__(
        self,
        op: Op | _OpClass | tuple[_OpClass, ...],
        *inputs: PatternLike | EllipsisType,
        bind: str | tuple[str, ...] = "",
        shared: bool = False,
        only: Callable[[type[Op]], bool] | None = None,
        where: Callable[[Any], bool] | None = None,
        optional: bool = False,
        output: int | None = None,
        **attributes: object,
    ) -> None:
        _check_options(bind, only, where, output)
        self._op, self._only, self._where, self._attributes = op, only, where, attributes
        self._bind, self._shared, self._optional, self._output = bind, shared, optional, output

        self._ends_in_ellipsis = bool(inputs) and inputs[-1] is ...
        self._inputs = [_as_pattern(item) for item in (inputs[:-1] if self._ends_in_ellipsis else inputs)]
        # A bare name matches any value, so `_may_match` need only look at the other inputs.
        self._selective_inputs = [(index, item) for index, item in enumerate(self._inputs) if type(item) is not _Name]
        # Most patterns start with bare names, and those are bound in one step.
        first_selective = self._selective_inputs[0][0] if self._selective_inputs else len(self._inputs)
        self._leading_names = [item._own_names()[0] for item in self._inputs[:first_selective]]
        self._later_inputs = list(enumerate(self._inputs))[first_selective:]

        self._classes = _classes_of(op)
        self._matches_class = OpClassCache(self._test_class)
        if optional and not self._inputs:
            raise UsageError("an optional pattern needs an input to take its place")

        op_classes = [cls if issubclass(cls, Op) else cls.op_class for cls in self._classes]
        self._node_tests = attribute_tests(op_classes, attributes) if attributes else []
        if isinstance(op, Op):
            self._node_tests.append(functools.partial(has_equivalent_op, op))
        if where is not None:
            self._node_tests.append(lambda node: where(node.op))

    def _test_class(self, op_class: type[Op]) -> bool:
        # A later version of one of nGraph's poolings inherits from an earlier one but is another op, hence the `is`.
        is_listed = any(
            op_class.is_a(cls) if issubclass(cls, Op) else op_class is cls.op_class for cls in self._classes
        )
        return is_listed and (self._only is None or self._only(op_class))

    def _can_start_at(self, op_class: type[Op]) -> bool:
        return self._matches_class[op_class] or (self._optional and self._inputs[0]._can_start_at(op_class))

    def _children(self) -> Sequence[ValuePattern]:
        return self._inputs

    def _own_names(self) -> Sequence[str]:
        return self._bind if isinstance(self._bind, tuple) else [self._bind]

    def _may_match(self, value: Value | None, depth: int = _PRECHECK_DEPTH) -> bool:
        if value is None:
            return False
        op = value.node.op
        if self._matches_class[type(op)]:
            if depth == 0:
                return True
            inputs = value.node.inputs
            if self._inputs_may_match(inputs, depth - 1):
                return True
            if op.is_commutative and self._inputs_may_match(inputs[::-1], depth - 1):
                return True
        return self._optional and self._inputs[0]._may_match(value, depth)

    def _inputs_may_match(self, inputs: Sequence[Value | None], depth: int) -> bool:
        """Apply `_may_match` to a node's inputs, in the given order."""
        for index, pattern in self._selective_inputs:
            if not pattern._may_match(inputs[index] if index < len(inputs) else None, depth):
                return False
        return True

    def _matches(self, value: Value | None, use: Use | None, partial: PartialMatch) -> Iterable[PartialMatch]:
        if value is None:
            return ()
        node = value.node
        op = node.op
        matches: list[PartialMatch] = []
        if value.index == (self._output or 0) and self._matches_class[type(op)]:
            for test in self._node_tests:
                if not test(node):
                    break
            else:
                matches = self._match_node(value, op, partial)
        if self._optional:  # The matches without the node come last, so that the longer ones win.
            matches += self._inputs[0]._matches(value, use, partial)
        return matches

    def _match_node(self, value: Value, op: Op, partial: PartialMatch) -> list[PartialMatch]:
        """Return the ways to match the outputs and inputs of the value's node, whose op has passed the tests."""
        node = value.node
        for matched in partial.nodes:
            if matched.pattern is self and matched.node is node:  # Another path from the root has been here already.
                return [partial]
        outputs = node.outputs if isinstance(self._bind, tuple) else [value]
        start = _with_names_bound(partial.bindings, self._own_names(), outputs) if self._bind else partial.bindings
        if start is None:
            return []

        inputs, mentioned_count = node.inputs, len(self._inputs)
        may_swap = op.is_commutative and mentioned_count > 0 and not all(map(operator.is_, inputs, inputs[::-1]))
        matches: list[PartialMatch] = []
        for ordered_inputs in (inputs, inputs[::-1]) if may_swap else (inputs,):
            if may_swap and not self._inputs_may_match(ordered_inputs, 0):
                continue
            bindings = _with_names_bound(start, self._leading_names, ordered_inputs) if self._leading_names else start
            if bindings is None:
                continue
            matched = MatchedNode(self, node, () if self._ends_in_ellipsis else ordered_inputs[mentioned_count:])
            ways = [PartialMatch(bindings, (*partial.nodes, matched))]
            for index, pattern in self._later_inputs:
                operand = ordered_inputs[index] if index < len(ordered_inputs) else None
                earlier_ways, ways = ways, []
                for way in earlier_ways:
                    ways += pattern._matches(operand, (node, index), way)
                if not ways:
                    break
            matches += ways
        return matches

    def __repr__(self) -> str:
        arguments = [repr(self._op) if isinstance(self._op, Op) else " | ".join(cls.__name__ for cls in self._classes)]
        arguments += map(repr, self._inputs)
        if self._ends_in_ellipsis:
            arguments.append("...")
        flags = {"bind": self._bind or None, "shared": self._shared or None, "optional": self._optional or None}
        options = flags | {"output": self._output, "only": self._only, "where": self._where}
        keywords = {name: setting for name, setting in options.items() if setting is not None} | self._attributes
        for name, setting in keywords.items():
            arguments.append(f"{name}={getattr(setting, '__name__', None) or repr(setting)}")
        return f"Pattern({', '.join(arguments)})"


def _with_names_bound(
    bindings: dict[str, Value], names: Sequence[str], values: Sequence[Value | None]
) -> dict[str, Value] | None:
    """Return the bindings with the names bound to the first values, or None if a value is missing or differs."""
    if len(values) < len(names):
        return None
    extended = dict(bindings)
    for name, value in zip(names, values):
        if value is None or (name and extended.setdefault(name, value) is not value):
            return None
    return extended


def _classes_of(op: Op | _OpClass | tuple[_OpClass, ...]) -> tuple[_OpClass, ...]:
    """Return the classes that the first argument of a `Pattern` stands for."""
    if isinstance(op, Op):
        return (type(op),)
    classes = op if isinstance(op, tuple) else (op,)
    if not all(isinstance(cls, type) and issubclass(cls, Op | _NodeWithOpClass) for cls in classes):
        expected = "an op, an op class or a tuple of classes"
        raise wrong_kind_error(op, "a pattern's first argument", expected, "Pattern(ops.Relu, 'x')")
    return classes


def _check_options(bind: object, only: object, where: object, output: object) -> None:
    """Raise `ArgumentTypeError` if one of these arguments of a `Pattern` is of the wrong kind."""
    if not all(isinstance(name, str) for name in (bind if isinstance(bind, tuple) else [bind])):
        raise wrong_kind_error(bind, "bind", "a name or a tuple of names", "bind='y' or bind=('values', 'indices')")
    if only is not None and (isinstance(only, type) or not callable(only)):
        raise wrong_kind_error(only, "only", "a function of an op class", "only=lambda op: op.is_view")
    if where is not None and (isinstance(where, type) or not callable(where)):
        raise wrong_kind_error(where, "where", "a function of an op", "where=lambda op: op.axis < 0")
    check_kind(output, int | np.integer | None, "output", "the index of an output", "output=1")


class UserOf(Pattern):
    """Matches a node with several inputs, one of which comes from a `producer` op. `only` tests the node's op class.

    The producer is not part of the match. Only `_may_match` looks for it, so the rule must find it again itself.
    """

    def __init__(self, producer: type[Op], only: Callable[[type[Op]], bool]) -> None:
        super().__init__(Op, only=only)
        self._producer = Pattern(producer)

    def _inputs_may_match(self, inputs: Sequence[Value | None], depth: int) -> bool:
        return len(inputs) > 1 and any(map(self._producer._may_match, inputs))
