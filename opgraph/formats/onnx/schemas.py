"""Says what each standard op accepts at each opset, and checks nodes against that.

All of it is taken from the schemas of the installed `onnx` package. `OpSpec` is a summary of one such schema.
"""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import attrs
from onnx import AttributeProto, NodeProto, defs, helper

from opgraph.arguments import check_int, check_kind
from opgraph.errors import (
    ArityError,
    AttributeVersionError,
    FormatError,
    InvalidAttributeError,
    MissingAttributeError,
    UnexpectedAttributeError,
)
from opgraph.formats.onnx.installed import (
    OPSET_BY_LATER_ATTRIBUTE,
    OPSET_BY_LATER_OP,
    RELEASE_BY_OPSET,
    needs_opset,
    needs_release,
)

OLDEST_OPSET = 7
NEWEST_OPSET: int = defs.onnx_opset_version()
# ONNX Runtime runs these ops at any opset, and its optimizer writes them there. The numbers are when ONNX added them.
_EARLY_RUNTIME_OPS = {"LayerNormalization": 17, "ThresholdedRelu": 10}
# A schema gives a huge maximum for a variadic list. Any maximum above this one is reported as no limit.
_LARGEST_FINITE_ARITY = 1000
# `onnx` takes an opset as a 32-bit integer, but a file may hold a larger one.
_LARGEST_OPSET = 2**31 - 1
_INT, _INTS = AttributeProto.INT, AttributeProto.INTS


@attrs.frozen(eq=False)
class OpSpec:
    """One version of an ONNX op, as `op_spec` returns it.

    Attributes:
        name: The op type, such as `MaxPool`.
        inputs: The least and the greatest number of inputs.
        outputs: The least and the greatest number of outputs.
        defaults: Every attribute by name, with its default, or with None if it has none.
        required: The names of the attributes that a node must have.
    """

    name: str
    inputs: tuple[int, int]
    outputs: tuple[int, int]
    defaults: Mapping[str, Any]
    required: frozenset[str]
    # The other modules of the ONNX format use these two, but they are not part of the public interface.
    _schema: Any = attrs.field(repr=False)  # The `onnx.defs.OpSchema`.
    _attribute_types: Mapping[str, int] = attrs.field(repr=False)  # Each is an `AttributeProto.AttributeType`.

    @property
    def opsets(self) -> tuple[int, int]:
        """The first and the last opset at which the op has this version."""
        first = self._schema.since_version
        later = [version for version in op_versions(self.name, self._schema.domain) if version > first]
        return first, min(later, default=NEWEST_OPSET + 1) - 1


def op_spec(op_type: str, opset: int = NEWEST_OPSET) -> OpSpec:
    """Return what a standard op accepts at an opset.

    Args:
        op_type: ONNX's name for the op.
        opset: The opset. By default it is the newest that the installed `onnx` package knows.

    Raises:
        FormatError: ONNX has no such op, or does not have it yet at this opset.

    Example:
        >>> spec = og.formats.onnx.op_spec("MaxPool", 9)
        >>> spec.opsets, spec.outputs, sorted(spec.required)
        ((8, 9), (1, 2), ['kernel_shape'])
    """
    check_kind(op_type, str, "op_type", "the name of an op", "op_spec('Relu', 17)")
    opset = check_int(opset, "opset", "op_spec('Relu', 17)")
    spec = find_spec(op_type, opset)
    if spec is not None:
        return spec
    if versions := op_versions(op_type):
        raise FormatError(f"{op_type} needs opset {versions[0]}, found {opset}")
    if op_type in OPSET_BY_LATER_OP:
        raise FormatError(f"{op_type} {needs_opset(OPSET_BY_LATER_OP[op_type])}")
    raise FormatError(f"{op_type} is no ONNX op")


def describe_too_new_opset(opset: int) -> str:
    """Return why an opset of the standard domain that is above `NEWEST_OPSET` cannot be read or written."""
    return f"opset {opset} is newer than {NEWEST_OPSET}, so it {needs_release(RELEASE_BY_OPSET.get(opset))}"


def check_attribute_is_installed(op_type: str, name: str) -> None:
    """Raise `FormatError` if the op got this attribute in an opset that the installed `onnx` lacks."""
    opset = OPSET_BY_LATER_ATTRIBUTE.get((op_type, name), 0)
    if opset > NEWEST_OPSET:
        raise FormatError(f"the attribute {name!r} of {op_type} {needs_opset(opset)}")


@lru_cache(2048)
def find_spec(op_type: str, opset: int, domain: str = "") -> OpSpec | None:
    """Return the version of an op that applies at this opset of its domain, or None if `onnx` knows of none."""
    if not 0 < opset <= _LARGEST_OPSET or not defs.has(op_type, opset, domain):
        return None
    schema: Any = defs.get_schema(op_type, opset, domain)
    attributes = schema.attributes
    defaults = {}
    for name, attribute in attributes.items():
        default = attribute.default_value
        defaults[name] = decode_attribute(default) if default.name else None
    return OpSpec(
        name=op_type,
        inputs=(schema.min_input, schema.max_input),
        outputs=(schema.min_output, schema.max_output),
        defaults=defaults,
        required=frozenset(name for name, attribute in attributes.items() if attribute.required),
        schema=schema,
        attribute_types={name: int(attribute.type.value) for name, attribute in attributes.items()},
    )


def find_runtime_spec(op_type: str, opset: int) -> OpSpec | None:
    """Return the spec as `find_spec` does, but also for ops that ONNX Runtime accepts before ONNX introduced them."""
    return find_spec(op_type, max(opset, _EARLY_RUNTIME_OPS.get(op_type, 0)))


@lru_cache(2048)
def op_versions(op_type: str, domain: str = "") -> list[int]:
    """Return the opsets that introduced a version of the op, oldest first. The list is empty for an unknown op."""
    versions: list[int] = []
    opset = _LARGEST_OPSET
    while defs.has(op_type, opset, domain):
        versions.insert(0, defs.get_schema(op_type, opset, domain).since_version)
        opset = versions[0] - 1
    return versions


def formal_types(spec: OpSpec, formal: defs.OpSchema.FormalParameter) -> frozenset[str]:
    """Return the types that an input or output may have, such as `tensor(float)`. Its `types` fails in onnx 1.20.0."""
    for constraint in spec._schema.type_constraints:
        if constraint.type_param_str == formal.type_str:
            return frozenset(constraint.allowed_type_strs)
    return frozenset([formal.type_str])


def decode_attribute(attribute: AttributeProto) -> Any:
    """Return an attribute's value, with tuples for lists and `str` for bytes. Tensors and graphs stay messages."""
    if attribute.type == _INTS:  # These two types are by far the most common, so they take a short cut.
        return tuple(attribute.ints[:])
    if attribute.type == _INT and not attribute.ref_attr_name:
        return attribute.i
    value = helper.get_attribute_value(attribute)
    if isinstance(value, list):
        return tuple(item.decode(errors="replace") if isinstance(item, bytes) else item for item in value)
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def check_node(node: NodeProto, spec: OpSpec, opset: int) -> None:
    """Check the numbers of a node's inputs and outputs, and the names and types of its attributes.

    Raises:
        ArityError: The node has too few or too many inputs or outputs.
        InvalidAttributeError: An attribute is unknown at this opset, has the wrong type, or is missing.
    """
    for side, count, (least, most) in (
        ("inputs", len(node.input), spec.inputs),
        ("outputs", len(node.output), spec.outputs),
    ):
        if not least <= count <= most:
            raise ArityError(f"expected {_describe_arity(least, most)} {side} at opset {opset}, found {count}")

    names = []
    for attribute in node.attribute[:]:
        name = attribute.name
        if name not in spec._attribute_types:
            raise _unknown_attribute_error(spec, name, opset)
        if attribute.type != spec._attribute_types[name]:
            expected, actual = _attribute_type_name(spec._attribute_types[name]), _attribute_type_name(attribute.type)
            raise InvalidAttributeError(f"attribute {name!r} must be of type {expected}, found {actual}")
        names.append(name)
    if missing := spec.required.difference(names):
        raise MissingAttributeError(f"the attribute {min(missing)!r} is required")


def _describe_arity(least: int, most: int) -> str:
    if least == most:
        return str(least)
    return f"at least {least}" if most > _LARGEST_FINITE_ARITY else f"{least} to {most}"


def _attribute_type_name(attribute_type: int) -> str:
    return AttributeProto.AttributeType.Name(attribute_type).lower()


def _unknown_attribute_error(spec: OpSpec, name: str, opset: int) -> InvalidAttributeError:
    """Return the error for an attribute that this version of the op lacks. It says if another version has it."""
    domain = spec._schema.domain
    versions_with_it = [
        version
        for version in op_versions(spec.name, domain)
        if name in defs.get_schema(spec.name, version, domain).attributes
    ]
    if not versions_with_it:
        known_names = ", ".join(sorted(spec._attribute_types)) or "none"
        return UnexpectedAttributeError(f"unexpected attribute {name!r}; it has {known_names}")
    if versions_with_it[-1] > opset:
        since = min(version for version in versions_with_it if version > opset)
        return AttributeVersionError(f"attribute {name!r} needs opset {since}, but the model has opset {opset}")
    return AttributeVersionError(f"attribute {name!r} no longer exists at opset {opset}")
