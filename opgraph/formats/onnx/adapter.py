"""How an op is read from an ONNX node and written as one. Ops themselves never see an opset number.

A field has its attribute's name and meaning unless the op has a spelling of its own in `_irregular`.
"""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple, TypeVar

from opgraph.errors import FormatError
from opgraph.formats.onnx.op_names import NAMES, attribute_name, class_of
from opgraph.formats.onnx.schemas import OpSpec
from opgraph.graph import Node, Op
from opgraph.graph.op_table import OpTable

Fields = dict[str, Any]
_S = TypeVar("_S", bound=type["Spelling"])


class Form(NamedTuple):
    """A node's opset, and how many inputs and outputs it has."""

    opset: int
    inputs: int
    outputs: int


class Spelling:
    """The regular spelling. A subclass says, for both directions, where an op departs from it."""

    moved: ClassVar[tuple[str, ...]] = ()
    """Attributes that later became inputs, in the order of those inputs, which follow the first."""
    late_values: ClassVar[Mapping[str, Mapping[str, int]]] = {}
    """The opsets that added values to an attribute. Before them, ONNX Runtime refuses one or takes it for another."""

    def op_type(self, op: Op, opset: int) -> str:
        name = NAMES.get(type(op))
        if name is None and op.has_decomposition:
            raise FormatError(f"what it is made of cannot be written for these inputs at opset {opset}")
        if name is None:
            raise FormatError("it has no ONNX form; an op of your own needs a `domain` or `decompose`")
        if class_of(name, opset) is not type(op):
            raise FormatError(f"this form of {name} does not exist at opset {opset}")
        return name

    def lacks_second_input(self, opset: int) -> bool:
        return False

    def implied(self, form: Form) -> Fields:
        """Fields that an old opset, or the node's form, fixes without an attribute."""
        return {}

    def matters(self, field: str, op: Any, form: Form) -> bool:
        """Whether the node would compute something else if this field had the implied value."""
        return True

    def read(self, fields: Fields, form: Form) -> None:
        """Turn what is left of the attributes into fields, in place."""

    def write(self, op: Any, changed: Fields, spec: OpSpec, form: Form) -> None:
        """Turn the fields that are not at their defaults into attributes, in place."""

    def objection(self, op: Any, node: Node, opset: int) -> str | None:
        """Why these inputs would make the node invalid, or mean something else, though it can be spelled."""
        return None

    def moved_attributes(self, spec: OpSpec | None) -> tuple[str, ...]:
        """The attributes of this version that are inputs of our op."""
        return self.moved if spec and self.moved and self.moved[0] in spec.defaults else ()

    def too_early(self, op: Op, opset: int) -> str | None:
        """The attribute whose value this opset does not have yet."""
        return next((name for name, added in self.late_values.items() if opset < added.get(getattr(op, name), 0)), None)

    def to_fields(self, kind: type[Op], attributes: Fields, form: Form) -> Fields:
        fields: Fields = kind.respelled(attributes)
        self.read(fields, form)
        return fields | self.implied(form)

    def to_attributes(self, op: Op, fields: Fields, spec: OpSpec, form: Form) -> Fields:
        """The attributes that differ from the spec's defaults. An error if this opset cannot say what the op does."""
        for name, value in self.implied(form).items():
            if fields.pop(name) != value and self.matters(name, op, form):
                raise unwritable(name, getattr(op, name), form.opset)
        if late := self.too_early(op, form.opset):
            raise unwritable(late, getattr(op, late), form.opset)
        defaults = {attribute.name: attribute.default for attribute in op.declared_attributes()}
        changed = {name: value for name, value in fields.items() if value != defaults[name]}
        self.write(op, changed, spec, form)
        attributes = {attribute_name(name): value for name, value in changed.items()}
        for name in sorted(attributes.keys() - spec.defaults.keys()):
            raise unwritable(name, attributes[name], form.opset)
        return attributes


def unwritable(name: str, value: object, opset: int) -> FormatError:
    return FormatError(f"{name}={str(value) if isinstance(value, str) else value!r} cannot be written at opset {opset}")


SPELLINGS: OpTable[Spelling] = OpTable()


def spells(*kinds: type[Op]) -> Callable[[_S], _S]:
    """Make a class the spelling of these ops, and of their subclasses."""

    def register(spelling: _S) -> _S:
        SPELLINGS.add(kinds, spelling())
        return spelling

    return register
