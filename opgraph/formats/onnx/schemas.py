"""What each standard op accepts at each opset, taken from the `onnx` package's schemas."""

from collections import defaultdict
from collections.abc import Mapping
from functools import cache, lru_cache
from typing import Any

import attrs
from onnx import AttributeProto, NodeProto, defs, helper

from opgraph.errors import (
    ArityError,
    AttributeVersionError,
    FormatError,
    InvalidAttributeError,
    MissingAttributeError,
    UnexpectedAttributeError,
)

OLDEST_OPSET = 7
NEWEST_OPSET: int = defs.onnx_opset_version()
_EARLY_IN_RUNTIME = {"LayerNormalization": 17, "ThresholdedRelu": 10}


@attrs.frozen(eq=False)
class OpSpec:
    """One version of an ONNX op. `opsets`, `inputs` and `outputs` are inclusive ranges."""

    name: str
    inputs: tuple[int, int]
    outputs: tuple[int, int]
    defaults: Mapping[str, Any]
    """Every attribute, with its default or None."""
    required: frozenset[str]
    _schema: Any = attrs.field(repr=False)
    _kinds: Mapping[str, int] = attrs.field(repr=False)

    @property
    def opsets(self) -> tuple[int, int]:
        """The first and last opset at which the op has this form."""
        first = self._schema.since_version
        later = [version for version in op_versions(self.name, self._schema.domain) if version > first]
        return first, min(later, default=NEWEST_OPSET + 1) - 1

    def _check(self, node: NodeProto, opset: int) -> None:
        for what, found, (low, high) in (
            ("inputs", len(node.input), self.inputs),
            ("outputs", len(node.output), self.outputs),
        ):
            if not low <= found <= high:
                expected = low if low == high else f"at least {low}" if high > 1000 else f"{low} to {high}"
                raise ArityError(f"expected {expected} {what} at opset {opset}, found {found}")
        for attribute in node.attribute[:]:
            name = attribute.name
            if name not in self._kinds:
                raise self._unknown(name, opset)
            if attribute.type != self._kinds[name]:
                expected, kind = (
                    AttributeProto.AttributeType.Name(t).lower() for t in (self._kinds[name], attribute.type)
                )
                raise InvalidAttributeError(f"attribute {name!r} must be of type {expected}, found {kind}")
        if self.required and (missing := self.required.difference(attribute.name for attribute in node.attribute)):
            raise MissingAttributeError(f"the attribute {min(missing)!r} is required")

    def _unknown(self, name: str, opset: int) -> InvalidAttributeError:
        domain = self._schema.domain
        having = [v for v in op_versions(self.name, domain) if name in defs.get_schema(self.name, v, domain).attributes]
        if not having:
            return UnexpectedAttributeError(
                f"unexpected attribute {name!r}; it has {', '.join(sorted(self._kinds)) or 'none'}"
            )
        if having[-1] > opset:
            since = min(version for version in having if version > opset)
            return AttributeVersionError(f"attribute {name!r} needs opset {since}, but the model has opset {opset}")
        return AttributeVersionError(f"attribute {name!r} no longer exists at opset {opset}")


@cache
def _history() -> dict[tuple[str, str], list[int]]:
    history = defaultdict(list)
    for schema in defs.get_all_schemas_with_history():
        history[schema.name, schema.domain].append(schema.since_version)
    return {key: sorted(found) for key, found in history.items()}


def op_versions(op_type: str, domain: str = "") -> list[int]:
    return _history().get((op_type, domain), [])


def decode_attribute(attribute: AttributeProto) -> Any:
    if attribute.type == AttributeProto.INTS:  # by far the commonest, so spared the general route
        return tuple(attribute.ints[:])
    value = helper.get_attribute_value(attribute)
    if isinstance(value, list):
        return tuple(item.decode(errors="replace") if isinstance(item, bytes) else item for item in value)
    return value.decode(errors="replace") if isinstance(value, bytes) else value


@lru_cache(2048)
def find_spec(op_type: str, opset: int, domain: str = "") -> OpSpec | None:
    if not 0 < opset < 2**31 or not defs.has(op_type, opset, domain):
        return None
    schema: Any = defs.get_schema(op_type, opset, domain)
    attributes = schema.attributes
    return OpSpec(
        op_type,
        (schema.min_input, schema.max_input),
        (schema.min_output, schema.max_output),
        {
            name: decode_attribute(default) if (default := a.default_value).name else None
            for name, a in attributes.items()
        },
        frozenset(name for name, a in attributes.items() if a.required),
        schema,
        {name: int(a.type.value) for name, a in attributes.items()},
    )


def op_spec(op_type: str, opset: int = NEWEST_OPSET) -> OpSpec:
    """What a standard op accepts at an opset."""
    if (spec := find_spec(op_type, opset)) is None:
        since = op_versions(op_type)
        raise FormatError(f"{op_type} needs opset {since[0]}, found {opset}" if since else f"{op_type} is no ONNX op")
    return spec


def find_runtime_spec(op_type: str, opset: int) -> OpSpec | None:
    """As `find_spec`, but also for the ops that ONNX Runtime runs, and its optimiser writes, before ONNX had them."""
    return find_spec(op_type, max(opset, _EARLY_IN_RUNTIME.get(op_type, 0)))
