"""Checks one node against the definition of its op, and infers its output types as a runtime would."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

from onnx import GraphProto, ModelProto, NodeProto, TensorProto, checker, defs, helper, shape_inference

from opgraph.errors import ArityError, InputTypeError, OpgraphError
from opgraph.formats.onnx.checking.problems import ProblemKind
from opgraph.formats.onnx.checking.runtime_types import RuntimeType, from_proto, from_schema_text, to_proto
from opgraph.formats.onnx.checking.structure import subgraphs_of
from opgraph.formats.onnx.reading.importer import read_model
from opgraph.formats.onnx.schemas import (
    NEWEST_OPSET,
    OpSpec,
    check_node,
    find_runtime_spec,
    find_spec,
    formal_types,
    op_versions,
)
from opgraph.formats.onnx.tensors import DTYPE_CODES
from opgraph.graph.op import CUSTOM_OPS, STANDARD_DOMAIN
from opgraph.types import TensorType

Types: TypeAlias = Sequence[RuntimeType | None]  # None stands for a value that is omitted, or whose type is unknown.

# ONNX Runtime defines the ops of these domains itself, and adds to them with most releases.
_RUNTIME_DOMAINS = ("com.microsoft", "com.microsoft.nchwc", "com.ms.internal.nhwc")
_ONNX_DOMAINS = ("", "ai.onnx.ml")
BUILT_IN_DOMAINS = (*_ONNX_DOMAINS, *_RUNTIME_DOMAINS)
"""The domains that ONNX Runtime takes at their newest version if a model does not import them."""
# It also defines some ops in the standard domain. Those that were once experiments of ONNX end with opset 9.
_RUNTIME_OPS = re.compile(
    r"SimplifiedLayerNormalization|MeanVarianceNormalization|Memcpy(From|To)Host"
    r"|(DisentangledAttention|EfficientNMS|MultilevelCropAndResize|PyramidROIAlign)_TRT"
)
_EXPERIMENTAL_OPS = re.compile(
    "Affine|Crop|DynamicSlice|GRUUnit|GivenTensorFill|ImageScaler|ParametricSoftplus|Scale|ScaledTanh"
)
_LAST_EXPERIMENTAL_OPSET = 9
_OPS_WITH_ANY_ATTRIBUTES = ("LayerNormalization",)
# For these ops of the domain `com.microsoft`, the positions of the inputs that must have the type of the first one.
INPUTS_TYPED_LIKE_FIRST = {
    **dict.fromkeys(["BiasGelu", "BiasSplitGelu", "FastGelu", "FusedMatMul", "TransposeMatMul"], (1,)),
    **dict.fromkeys(["BiasAdd", "FusedGemm", "GemmFastGelu", "NhwcConv"], (1, 2)),
    **dict.fromkeys(["FusedConv", "NhwcFusedConv", "SkipSimplifiedLayerNormalization"], (1, 2, 3)),
    "Attention": (1, 2, 4, 5),
    "GroupQueryAttention": (1, 2, 7, 8),
    "MatMulBnb4": (2,),
    "MatMulNBits": (2, 5),
    "MoE": (1, 2, 3, 4, 5, 6, 7),
    "MultiHeadAttention": (1, 2, 3, 5, 6, 7),
    "RotaryEmbedding": (2, 3),
    "SkipGroupNorm": (3, 4),
    "SkipLayerNormalization": (1, 2, 3, 4),
}
# With the element type 0, these ops take their output's declared type while they load. The importer refuses them.
_OPS_THAT_LOAD_WITHOUT_TYPE = ("Bernoulli", "Cast", "EyeLike", "SequenceEmpty")
_MAX_LISTED_TYPES = 6
_INFERENCE_ERRORS = (shape_inference.InferenceError, checker.ValidationError, ValueError, RuntimeError, IndexError)


class Objection(NamedTuple):
    """A problem of a node, in words that hold for every node of the same op and input types."""

    kind: ProblemKind
    text: str
    """The description, which `name_inputs` completes."""
    inputs: tuple[int, ...] = ()
    """The positions of the inputs that are at fault. The text has `{}` for the name of each."""
    unless_declared: bool = False
    """Whether the runtime loads the node all the same if the file declares the element type of its output."""

    def name_inputs(self, names: Sequence[str]) -> str:
        """Return the text for a node whose inputs have these names."""
        return self.text.format(*(repr(names[index]) for index in self.inputs)) if self.inputs else self.text


class Verdict(NamedTuple):
    """The result of checking a node. Outputs past the end of `outputs` have unknown types."""

    outputs: Types = ()
    objections: Sequence[Objection] = ()


def refusal(kind: ProblemKind, text: str) -> Verdict:
    """Return the verdict on a node that has one problem, and whose output types are unknown."""
    return Verdict(objections=[Objection(kind, text)])


def domain_of(node: NodeProto) -> str:
    """Return the node's domain, which is "" for the standard one under either of its names."""
    return "" if node.domain == "ai.onnx" else str(node.domain)


def check_op(
    node: NodeProto, inputs: Types, constants: Mapping[str, TensorProto], opsets: Mapping[str, int]
) -> Verdict:
    """Check a node that calls none of the model's functions. Its subgraphs, if any, are left to the caller.

    Args:
        node: The node.
        inputs: The type of each of its inputs.
        constants: Those of its inputs that are small constants, by name.
        opsets: The version of each domain that is imported.
    """
    op_type, domain = str(node.op_type), domain_of(node)
    opset = opsets.get(domain, NEWEST_OPSET)
    spec = find_spec(op_type, opset, domain) if domain else find_runtime_spec(op_type, opset)
    if not domain and CUSTOM_OPS.find(STANDARD_DOMAIN, op_type, opset) is not None and spec is not None:
        return Verdict()  # The user has given the name another meaning, which need not fit ONNX's schema.
    if spec is None:
        return _check_without_schema(node, inputs, domain, opset)
    if op_type == "LayerNormalization" and opset < spec._schema.since_version:
        return Verdict()  # The runtime has a more lenient definition of its own for those opsets.
    if spec._schema.deprecated and op_type != "GroupNormalization":  # The runtime still takes the first of that op.
        problem = f"{op_type} is deprecated from opset {spec.opsets[0]} on, and the model has opset {opset}"
        return refusal(ProblemKind.INVALID_NODE, problem)

    node = _without_ignored_attributes(node, spec)
    try:
        check_node(node, spec, opset)
    except OpgraphError as error:
        return refusal(ProblemKind.INVALID_NODE, str(error))
    if objections := _check_input_types(node, inputs, spec, opset):
        return Verdict(objections=objections)
    for attribute in node.attribute:
        if attribute.name in ("to", "dtype") and attribute.type == attribute.INT and not attribute.i:
            problem = f"its attribute {attribute.name!r} is 0 (UNDEFINED), but must be an element type"
            may_load = op_type in _OPS_THAT_LOAD_WITHOUT_TYPE
            return Verdict(objections=[Objection(ProblemKind.INVALID_NODE, problem, unless_declared=may_load)])
    types = {name: input_type for name, input_type in zip(node.input, inputs) if name}
    # The runtime's STFT also takes a signal of rank 2, as PyTorch exports it.
    if None in types.values() or subgraphs_of(node) or op_type == "STFT" or spec._schema.deprecated:
        return Verdict(_outputs_without_inference(node, inputs, spec))
    protos = {name: to_proto(input_type) for name, input_type in types.items()}
    imports = [helper.make_opsetid(domain, max(opset, spec._schema.since_version))]
    if domain:
        imports.append(helper.make_opsetid("", opsets.get("", NEWEST_OPSET)))
    try:
        outputs = shape_inference.infer_node_outputs(spec._schema, node, protos, dict(constants), None, imports)
    except _INFERENCE_ERRORS as error:
        if "has unsupported type" in str(error):  # That is an output, which the runtime does not hold to the schema.
            return Verdict(_outputs_without_inference(node, inputs, spec))
        return Verdict(objections=[_inference_objection(error, inputs)])
    inferred = [from_proto(outputs[name]) if name in outputs else None for name in node.output]
    if op_type == "GatherND":  # Where `onnx` infers a scalar, the runtime leaves the rank unknown.
        inferred = [output.with_dims(None) if output and output.dims == () else output for output in inferred]
    return Verdict([output if output is not None and output.code else None for output in inferred])


def _without_ignored_attributes(node: NodeProto, spec: OpSpec) -> NodeProto:
    """Return the node without the attributes that start with two underscores, and others that its op tolerates."""
    kept = [attribute for attribute in node.attribute if not str(attribute.name).startswith("__")]
    if spec.name in _OPS_WITH_ANY_ATTRIBUTES:
        kept = [attribute for attribute in kept if attribute.name in spec.defaults]
    if len(kept) == len(node.attribute):
        return node
    copy = NodeProto()
    copy.CopyFrom(node)
    copy.ClearField("attribute")
    copy.attribute.extend(kept)
    return copy


def _inference_objection(error: Exception, inputs: Types) -> Objection:
    """Return what `onnx` has against a node, without the name of that node."""
    reason = " ".join(re.sub(r"\[\w+Error\]|Node ?\(.*?\)", "", str(error)).split())
    if "external tensor" in reason:
        problem = "a constant that decides its output's shape is external data, which is read only after the shapes"
        return Objection(ProblemKind.EXTERNAL_SHAPE, problem)
    given = ", ".join(str(input_type) for input_type in inputs if input_type is not None)
    return Objection(ProblemKind.INVALID_INPUTS, f"it cannot take {given} ({reason})" if given else reason)


# Element types


class _Formal(NamedTuple):
    """An input or an output in an op's schema."""

    variable: str | None
    """The type variable that it shares with others, such as `T`, or None if each of its values may have any type."""
    allowed: frozenset[RuntimeType]
    is_required: bool


@lru_cache(2048)
def _formals(spec: OpSpec) -> tuple[list[_Formal], list[_Formal]]:
    """Return the inputs and the outputs of a schema. The last of either stands for all of a variadic list."""

    def describe(formal: Any) -> _Formal:
        is_required = formal.option == defs.OpSchema.FormalParameterOption.Single
        allowed = frozenset(map(from_schema_text, formal_types(spec, formal)))
        return _Formal(formal.type_str if formal.is_homogeneous else None, allowed, is_required)

    return list(map(describe, spec._schema.inputs)), list(map(describe, spec._schema.outputs))


def _formal_at(formals: list[_Formal], index: int) -> _Formal:
    return formals[min(index, len(formals) - 1)]


def _check_input_types(node: NodeProto, inputs: Types, spec: OpSpec, opset: int) -> list[Objection]:
    """Return the inputs that are missing, have a type that the op lacks, or differ from one that they must equal."""
    objections: dict[object, Objection] = {}  # A type variable gets one objection at most.
    first_of_variable: dict[str, tuple[int, RuntimeType]] = {}
    for index, (name, given) in enumerate(zip(node.input, inputs)):
        formal = _formal_at(_formals(spec)[0], index)
        if not name and formal.is_required:
            objections[index] = Objection(ProblemKind.INVALID_NODE, f"its input {index} is required, but has no name")
        if given is None:
            continue
        if given.with_dims(None) not in formal.allowed:
            problem = f"the input {{}} is {given.name}, {_explain_unsupported(given, spec, index, opset)}"
            objections.setdefault(formal.variable or index, Objection(ProblemKind.UNSUPPORTED_TYPE, problem, (index,)))
        elif formal.variable is not None:
            first_index, first = first_of_variable.setdefault(formal.variable, (index, given))
            if not first.has_type_of(given):
                objections.setdefault(formal.variable, _mixed_types(first_index, first, index, given))
    return list(objections.values())


def _mixed_types(first_index: int, first: RuntimeType, index: int, other: RuntimeType) -> Objection:
    return Objection(ProblemKind.MIXED_TYPES, f"{{}} is {first.name}, but {{}} is {other.name}", (first_index, index))


def _explain_unsupported(given: RuntimeType, spec: OpSpec, index: int, opset: int) -> str:
    """Say from which opset on an input may have this type, or else which types it may have."""
    domain = spec._schema.domain
    for version in op_versions(spec.name, domain):
        later = find_spec(spec.name, version, domain)
        if (
            version > opset
            and later is not None
            and given.with_dims(None) in _formal_at(_formals(later)[0], index).allowed
        ):
            return f"which needs opset {version}, and the model has opset {opset}"
    allowed = sorted(
        _formal_at(_formals(spec)[0], index).allowed, key=lambda entry: (len(entry.containers), entry.code)
    )
    if len(allowed) > _MAX_LISTED_TYPES:
        return f"which {spec.name} does not take there"
    return f"but must be {' or '.join(entry.name for entry in allowed)}"


def _outputs_without_inference(node: NodeProto, inputs: Types, spec: OpSpec) -> Types:
    """Return the output types that follow from the schema's type variables or a Cast's `to`, without shapes."""
    if spec.name == "Cast":
        return [RuntimeType(attribute.i) for attribute in node.attribute if attribute.name == "to" and attribute.i]
    formal_inputs, formal_outputs = _formals(spec)
    bound = {
        _formal_at(formal_inputs, index).variable: given for index, given in enumerate(inputs) if given is not None
    }
    outputs: list[RuntimeType | None] = []
    for index in range(len(node.output)):
        formal = _formal_at(formal_outputs, index)
        if len(formal.allowed) == 1:
            outputs += formal.allowed
        elif formal.variable is not None and formal.variable in bound:
            outputs.append(bound[formal.variable].with_dims(None))
        else:
            outputs.append(None)
    return outputs


# Ops that ONNX does not define


def _check_without_schema(node: NodeProto, inputs: Types, domain: str, opset: int) -> Verdict:
    op_type = str(node.op_type)
    is_experiment = opset <= _LAST_EXPERIMENTAL_OPSET and _EXPERIMENTAL_OPS.fullmatch(op_type)
    if domain in _RUNTIME_DOMAINS or (not domain and (is_experiment or _RUNTIME_OPS.fullmatch(op_type))):
        return _check_contrib_op(node, inputs, domain, opset)
    if versions := op_versions(op_type, domain):
        return refusal(
            ProblemKind.INVALID_NODE, f"{op_type} needs opset {versions[0]}, and the model has opset {opset}"
        )
    origin = f"of the domain {domain!r} is" if domain not in _ONNX_DOMAINS else "is"
    return refusal(ProblemKind.CUSTOM_OP, f"{op_type} {origin} not an op of ONNX or ONNX Runtime")


def _check_contrib_op(node: NodeProto, inputs: Types, domain: str, opset: int) -> Verdict:
    """Check the inputs of one of ONNX Runtime's own ops, without their shapes, by opgraph's rule if there is one."""
    if domain == "com.microsoft" and inputs and (first := inputs[0]) is not None:
        for index in INPUTS_TYPED_LIKE_FIRST.get(node.op_type, ()):
            if index < len(inputs) and (other := inputs[index]) is not None and not first.has_type_of(other):
                return Verdict(objections=[_mixed_types(0, first, index, other)])
    graph = GraphProto(node=[node])
    for name, given in dict(zip(node.input, inputs)).items():
        if name and (given is None or given.containers):
            return Verdict()
        if name and given is not None:
            graph.input.add(name=name, type=to_proto(given.with_dims(None)))
    imports = [helper.make_opsetid(*entry) for entry in ({"": NEWEST_OPSET} | {domain: opset}).items()]
    try:
        read = read_model(ModelProto(graph=graph, ir_version=4, opset_import=imports))
        types = [value.local_type for value in read.nodes[-1].outputs]
    except InputTypeError as error:
        return refusal(ProblemKind.UNSUPPORTED_TYPE, str(error.clear_location()))
    except ArityError as error:
        return refusal(ProblemKind.INVALID_NODE, str(error.clear_location()))
    except OpgraphError:  # The runtime may find other faults of such a node only when it runs it.
        return Verdict()
    codes = [DTYPE_CODES.get(output.dtype) if isinstance(output, TensorType) else None for output in types]
    return Verdict([RuntimeType(code) if code else None for code in codes])
