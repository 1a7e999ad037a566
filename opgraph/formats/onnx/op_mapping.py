"""How an op is read from an ONNX node and written as one. Ops themselves never see an opset number.

A field has its attribute's name and meaning unless the op has a spelling of its own in `_irregular`.
"""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple, TypeVar

from opgraph import ops
from opgraph.errors import FormatError
from opgraph.formats.onnx.schemas import OpSpec
from opgraph.graph import AttributeKind, Node, Op
from opgraph.graph.attributes import resolve_aliases
from opgraph.graph.op_table import OpTable
from opgraph.ops.control_flow.loops import BatchedScan
from opgraph.ops.numerical.fourier import FixedAxisDFT
from opgraph.ops.pooling.sliding import Pool

# Which class of ours each ONNX op is, and what ONNX calls our fields.


_NOT_ONNX = {"Parameter", "Opaque", "AdaptiveAvgPool", "AdaptiveMaxPool", "AvgPool", "Scatter", "Upsample"}
OP_CLASSES: dict[str, type[Op]] = {
    name: kind
    for name in ops.__all__
    if isinstance(kind := getattr(ops, name), type) and issubclass(kind, Op) and name not in _NOT_ONNX
}
OP_TYPES = {kind: name for name, kind in OP_CLASSES.items()} | {BatchedScan: "Scan", FixedAxisDFT: "DFT"}
OP_CLASSES |= {"Scatter": ops.ScatterElements, "Upsample": ops.Resize}

_OLD_CLASSES: dict[str, tuple[int, type[Op]]] = {"DFT": (20, FixedAxisDFT), "Scan": (9, BatchedScan)}  # before an opset
_ATTRIBUTES = {"kernel": "kernel_shape", "trans_a": "transA", "trans_b": "transB", "column_major": "storage_order"}


def find_op_class(op_type: str, opset: int) -> type[Op] | None:
    until, old = _OLD_CLASSES.get(op_type, (0, None))
    return old if opset < until else OP_CLASSES.get(op_type)


def onnx_attribute_name(field: str) -> str:
    return _ATTRIBUTES.get(field, field)


def boolean_attribute_names(op: Op) -> tuple[str, ...]:
    """The attributes that the op takes for true or false."""
    fields = [attribute.name for attribute in op.declared_attributes() if attribute.kind is AttributeKind.BOOL]
    of_pools = ("ceil_mode", "count_include_pad") if isinstance(op, Pool) else ()
    return *map(onnx_attribute_name, fields), *of_pools


Fields = dict[str, Any]
_S = TypeVar("_S", bound=type["Adapter"])


class NodeForm(NamedTuple):
    """A node's opset, and how many inputs and outputs it has."""

    opset: int
    inputs: int
    outputs: int


class Adapter:
    """The regular spelling. A subclass says, for both directions, where an op departs from it."""

    moved: ClassVar[tuple[str, ...]] = ()
    """Attributes that later became inputs, in the order of those inputs, which follow the first."""
    late_values: ClassVar[Mapping[str, Mapping[str, int]]] = {}
    """The opsets that added values to an attribute. Before them, ONNX Runtime refuses one or takes it for another."""

    def op_type(self, op: Op, opset: int) -> str:
        name = OP_TYPES.get(type(op))
        if name is None and op.has_decomposition:
            raise FormatError(f"what it is made of cannot be written for these inputs at opset {opset}")
        if name is None:
            raise FormatError("it has no ONNX form; an op of your own needs a `domain` or `decompose`")
        if find_op_class(name, opset) is not type(op):
            raise FormatError(f"this form of {name} does not exist at opset {opset}")
        return name

    def lacks_second_input(self, opset: int) -> bool:
        return False

    def implied(self, form: NodeForm) -> Fields:
        """Fields that an old opset, or the node's form, fixes without an attribute."""
        return {}

    def matters(self, field: str, op: Any, form: NodeForm) -> bool:
        """Whether the node would compute something else if this field had the implied value."""
        return True

    def read(self, fields: Fields, form: NodeForm) -> None:
        """Turn what is left of the attributes into fields, in place."""

    def write(self, op: Any, changed: Fields, spec: OpSpec, form: NodeForm) -> None:
        """Turn the fields that are not at their defaults into attributes, in place."""

    def why_illegal(self, op: Any, node: Node, opset: int) -> str | None:
        """Why these inputs would make the node invalid, or mean something else, though it can be spelled."""
        return None

    def moved_attributes(self, spec: OpSpec | None) -> tuple[str, ...]:
        """The attributes of this version that are inputs of our op."""
        return self.moved if spec and self.moved and self.moved[0] in spec.defaults else ()

    def too_early(self, op: Op, opset: int) -> str | None:
        """The attribute whose value this opset does not have yet."""
        return next((name for name, added in self.late_values.items() if opset < added.get(getattr(op, name), 0)), None)

    def to_fields(self, kind: type[Op], attributes: Fields, form: NodeForm) -> Fields:
        fields: Fields = resolve_aliases(kind, attributes)
        self.read(fields, form)
        return fields | self.implied(form)

    def to_attributes(self, op: Op, fields: Fields, spec: OpSpec, form: NodeForm) -> Fields:
        """The attributes that differ from the spec's defaults. An error if this opset cannot say what the op does."""
        for name, value in self.implied(form).items():
            if fields.pop(name) != value and self.matters(name, op, form):
                raise unwritable_error(name, getattr(op, name), form.opset)
        if late := self.too_early(op, form.opset):
            raise unwritable_error(late, getattr(op, late), form.opset)
        defaults = {attribute.name: attribute.default for attribute in op.declared_attributes()}
        changed = {name: value for name, value in fields.items() if value != defaults[name]}
        self.write(op, changed, spec, form)
        attributes = {onnx_attribute_name(name): value for name, value in changed.items()}
        for name in sorted(attributes.keys() - spec.defaults.keys()):
            raise unwritable_error(name, attributes[name], form.opset)
        return attributes


def unwritable_error(name: str, value: object, opset: int) -> FormatError:
    return FormatError(f"{name}={str(value) if isinstance(value, str) else value!r} cannot be written at opset {opset}")


ADAPTERS: OpTable[Adapter] = OpTable()


def adapts(*kinds: type[Op]) -> Callable[[_S], _S]:
    """Make a class the spelling of these ops, and of their subclasses."""

    def register(spelling: _S) -> _S:
        ADAPTERS.add(kinds, spelling())
        return spelling

    return register
