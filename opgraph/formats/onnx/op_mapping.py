"""Maps ONNX's op types and attributes to opgraph's op classes and fields, and back.

An op class has one definition, and never sees an opset number. Its parameters are called fields here, to tell them from
the attributes of an ONNX node. Usually the class has the name of the ONNX op, and each field has the name and the
meaning of an attribute. `Adapter` implements that regular mapping. An op that departs from it, most often because ONNX
has changed the op between opsets, has a subclass of `Adapter` in the module `adapters`.

For example, Softmax flattened its input to a matrix before opset 13. The op class has a field `flatten` for that, which
no attribute corresponds to. So its adapter says that the opset implies the field. Reading a node sets the field from
the opset, and writing one fails if the op's field is not what the opset implies.
"""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple, TypeVar

from opgraph import ops
from opgraph.errors import FormatError
from opgraph.formats.onnx.schemas import OpSpec, check_attribute_is_installed
from opgraph.graph import AttributeKind, Node, Op
from opgraph.graph.attributes import cache_per_class, resolve_aliases
from opgraph.graph.op_table import OpTable
from opgraph.ops.control_flow.scan import BatchedScan
from opgraph.ops.numerical.fourier import FixedAxisDFT
from opgraph.ops.pooling.sliding import Pool

# The fields of an op, or the attributes of a node, by name.
Fields = dict[str, Any]
_AdapterClass = TypeVar("_AdapterClass", bound=type["Adapter"])

# The names in `opgraph.ops` that are no current ONNX op type: ops that ONNX lacks, synonyms, and deprecated names.
_NON_ONNX_NAMES = {"Parameter", "Opaque", "AdaptiveAvgPool", "AdaptiveMaxPool", "AvgPool", "Scatter", "Upsample"}
# The ops that have a class of their own before some opset, with that opset and that class.
_OLDER_CLASSES: dict[str, tuple[int, type[Op]]] = {"DFT": (20, FixedAxisDFT), "Scan": (9, BatchedScan)}
# The fields whose attribute in ONNX has a different name.
_ONNX_ATTRIBUTE_NAMES = {
    "kernel": "kernel_shape",
    "trans_a": "transA",
    "trans_b": "transB",
    "column_major": "storage_order",
}


def _classes_with_onnx_names() -> dict[str, type[Op]]:
    members = {name: getattr(ops, name) for name in ops.__all__ if name not in _NON_ONNX_NAMES}
    return {name: member for name, member in members.items() if isinstance(member, type) and issubclass(member, Op)}


# The class that each ONNX op type is read as. The deprecated Scatter and Upsample are read as their successors.
OP_CLASSES = _classes_with_onnx_names() | {"Scatter": ops.ScatterElements, "Upsample": ops.Resize}
# The ONNX op type of each class.
OP_TYPES = {op_class: op_type for op_type, op_class in _classes_with_onnx_names().items()}
OP_TYPES |= {op_class: op_type for op_type, (_, op_class) in _OLDER_CLASSES.items()}


def find_op_class(op_type: str, opset: int) -> type[Op] | None:
    """Return the built-in class for a standard op at an opset, or None if there is none."""
    if op_type in _OLDER_CLASSES:
        replaced_at, older_class = _OLDER_CLASSES[op_type]
        if opset < replaced_at:
            return older_class
    return OP_CLASSES.get(op_type)


def onnx_attribute_name(field: str) -> str:
    """Return the name of the ONNX attribute for a field of an op."""
    return _ONNX_ATTRIBUTE_NAMES.get(field, field)


@cache_per_class
def boolean_attribute_names(op_class: type[Op]) -> tuple[str, ...]:
    """Return the names of an op's ONNX attributes that are integers standing for true or false."""
    fields = op_class.declared_attributes()
    names = [onnx_attribute_name(field.name) for field in fields if field.kind is AttributeKind.BOOL]
    if issubclass(op_class, Pool):
        names += ["ceil_mode", "count_include_pad"]  # The fields for these are `rounding_type` and `exclude_pad`.
    return tuple(names)


class NodeForm(NamedTuple):
    """A node's opset and its numbers of inputs and outputs, on which the meaning of its attributes may depend."""

    opset: int
    input_count: int
    """How many inputs are present, counting the attributes that are inputs in opgraph."""
    output_count: int


class Adapter:
    """Converts between an op's fields and the attributes of an ONNX node, in both directions.

    This class is the regular mapping. The importer calls `to_fields`, and the exporter `op_type` and `to_attributes`.
    A subclass overrides the class variables and the hooks to say where its op departs from the regular mapping.
    """

    moved_to_inputs: ClassVar[tuple[str, ...]] = ()
    """The attributes that a later opset turned into inputs. They are the op's second, third and further inputs."""
    values_added_at: ClassVar[Mapping[str, Mapping[str, int]]] = {}
    """For an attribute, the opset that added each of its later values.

    Before that opset, ONNX Runtime refuses the value or takes it for another.
    """

    def op_type(self, op: Op, opset: int) -> str:
        """Return the ONNX op type to write the op as, or raise `FormatError` if it has none at this opset."""
        op_type = OP_TYPES.get(type(op))
        if op_type is None and op.has_decomposition:
            # The user sees this only if converting the graph for this opset has tried the decomposition, and failed.
            raise FormatError(f"what it is made of cannot be written for these inputs at opset {opset}")
        if op_type is None:
            raise FormatError("it has no ONNX form; an op of your own needs a `domain` or `decompose`")
        if find_op_class(op_type, opset) is not type(op):
            raise FormatError(f"this form of {op_type} does not exist at opset {opset}")
        return op_type

    def to_fields(self, op_class: type[Op], attributes: Fields, form: NodeForm) -> Fields:
        """Return the op's fields for a node that has these attributes."""
        fields: Fields = resolve_aliases(op_class, attributes)
        self.adjust_read(fields, form)
        return fields | self.implied_fields(form)

    def to_attributes(self, op: Op, fields: Fields, spec: OpSpec, form: NodeForm) -> Fields:
        """Return the attributes to write for an op. A field that is at its default usually needs none.

        `fields` are the op's fields. The implied ones are removed from that dict.

        Raises:
            FormatError: The opset cannot express what the op does.
        """
        for name, implied_value in self.implied_fields(form).items():
            value = fields.pop(name)
            if value != implied_value and self.must_match_implied(name, op, form):
                raise unwritable_error(name, getattr(op, name), form.opset)
        if too_new := self.attribute_with_newer_value(op, form.opset):
            raise unwritable_error(too_new, getattr(op, too_new), form.opset)

        defaults = {field.name: field.default for field in op.declared_attributes()}
        to_write = {name: value for name, value in fields.items() if value != defaults[name]}
        self.adjust_written(op, to_write, spec, form)
        attributes = {onnx_attribute_name(name): value for name, value in to_write.items()}
        unknown_names = attributes.keys() - spec.defaults.keys()  # `defaults` has a key for every attribute.
        if unknown_names:
            name = min(unknown_names)
            check_attribute_is_installed(spec.name, name)
            raise unwritable_error(name, attributes[name], form.opset)
        return attributes

    def moved_attributes(self, spec: OpSpec | None) -> tuple[str, ...]:
        """Return `moved_to_inputs` if this version of the ONNX op still has them as attributes, or else nothing."""
        if spec is not None and self.moved_to_inputs and self.moved_to_inputs[0] in spec.defaults:
            return self.moved_to_inputs
        return ()

    def attribute_with_newer_value(self, op: Op, opset: int) -> str | None:
        """Return the name of an attribute whose value in `op` this opset does not have yet, if there is one."""
        for name, added_at in self.values_added_at.items():
            if opset < added_at.get(getattr(op, name), 0):
                return name
        return None

    # Hooks for subclasses

    def lacks_second_input(self, opset: int) -> bool:
        """Return whether the ONNX op goes without the op's second input at this opset, so that the later ones shift."""
        return False

    def implied_fields(self, form: NodeForm) -> Fields:
        """Return the fields that have no attribute, because the opset or the node's form fixes their values."""
        return {}

    def must_match_implied(self, field: str, op: Any, form: NodeForm) -> bool:
        """Return whether the op cannot be written if this field differs from its implied value."""
        return True

    def adjust_read(self, fields: Fields, form: NodeForm) -> None:
        """Finish turning a node's attributes into fields, in place. The op's own aliases have been applied."""

    def adjust_written(self, op: Any, to_write: Fields, spec: OpSpec, form: NodeForm) -> None:
        """Turn `to_write`, which starts as the fields that are not at their defaults, into attributes in place.

        `onnx_attribute_name` is applied afterwards. Raise `FormatError` for what cannot be written.
        """

    def why_illegal(self, op: Any, node: Node, opset: int) -> str | None:
        """Return why the node would be invalid or mean something else at this opset, or None if it would not.

        This is asked once the attributes are known to be writable. Unlike the other hooks, it sees the node's inputs.
        """
        return None


# The adapters of the irregular ops. The module `adapters` fills this table, and looks ops up in it with `adapter_for`.
ADAPTERS: OpTable[Adapter] = OpTable()


def adapts(*op_classes: type[Op]) -> Callable[[_AdapterClass], _AdapterClass]:
    """Return a class decorator that registers an adapter for these op classes and their subclasses."""

    def register(adapter_class: _AdapterClass) -> _AdapterClass:
        ADAPTERS.add(op_classes, adapter_class())
        return adapter_class

    return register


def unwritable_error(name: str, value: object, opset: int) -> FormatError:
    """Return the error for a field or an attribute whose value the opset cannot express."""
    shown = str(value) if isinstance(value, str) else value  # A member of a string enum is shown as its plain text.
    return FormatError(f"{name}={shown!r} cannot be written at opset {opset}")
