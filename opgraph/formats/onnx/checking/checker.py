"""Follows the types through a model as ONNX Runtime does when it loads one, and collects all that it would refuse.

A runtime stops at the first problem. To go on, the checker keeps the type that a node really gives, whatever the file
declares. After a node that is itself at fault, it takes the declared type, or none. So one fault is listed once.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto, helper

from opgraph.errors import ArityError
from opgraph.formats.onnx.checking.control_flow import body_inputs, node_outputs
from opgraph.formats.onnx.checking.nodes import (
    BUILT_IN_DOMAINS,
    Objection,
    Types,
    Verdict,
    check_op,
    domain_of,
    refusal,
)
from opgraph.formats.onnx.checking.problems import LoadProblem, ProblemKind
from opgraph.formats.onnx.checking.runtime_types import RuntimeType, dims_conflict, from_proto, merge_dims
from opgraph.formats.onnx.checking.structure import (
    duplicate_node_names,
    is_constant,
    is_sorted,
    names_before,
    names_captured,
    names_needed,
    sort_nodes,
    subgraphs_of,
)
from opgraph.formats.onnx.reading.functions import MAX_BODIES, instantiate_function
from opgraph.formats.onnx.reading.importer import describe_node
from opgraph.formats.onnx.schemas import decode_attribute
from opgraph.formats.onnx.sources import opset_versions
from opgraph.graph.inference.session import MAX_NESTING

# Inference reads the elements of scalars and vectors only, such as axes and scales. Longer ones than this are weights.
_MAX_INDEX_ELEMENTS = 512
_MAX_OTHER_ELEMENTS = 8
_INDEX_CODES = (TensorProto.INT32, TensorProto.INT64)
# The element type for each of the short forms of a Constant's attribute, such as `value_ints`.
_CODES_BY_ATTRIBUTE_TYPE: dict[int, int] = {
    **dict.fromkeys([AttributeProto.INT, AttributeProto.INTS], TensorProto.INT64),
    **dict.fromkeys([AttributeProto.FLOAT, AttributeProto.FLOATS], TensorProto.FLOAT),
    **dict.fromkeys([AttributeProto.STRING, AttributeProto.STRINGS], TensorProto.STRING),
}


def graph_problems(model: ModelProto) -> list[LoadProblem]:
    """Return the problems of the model's graph, of its subgraphs, and of the functions that they call."""
    checker = _ModelChecker(model)
    _GraphChecker(checker, model.graph, opset_versions(model.opset_import)).check()
    return list(dict.fromkeys(checker.problems))


class _ModelChecker:
    """What the checks of all the graphs of one model share."""

    def __init__(self, model: ModelProto) -> None:
        self.ir_version = model.ir_version
        self.functions = {(proto.domain, proto.name, proto.overload): proto for proto in model.functions}
        self.problems: list[LoadProblem] = []
        # A model repeats its layers, so a verdict is kept for all nodes that differ only in names.
        self.verdicts: dict[tuple[object, ...], Verdict] = {}
        self.call_stack: list[FunctionProto] = []
        self.call_count = 0


class _GraphChecker:
    """Checks the main graph, a subgraph, or the body of a function for one call.

    Args:
        model: The state for the whole model, which gets the problems.
        proto: The graph.
        opsets: The version of each domain that is imported.
        scope: The words for this graph in a message.
        outer: The checker of the enclosing graph, if this is a subgraph.
    """

    def __init__(
        self,
        model: _ModelChecker,
        proto: GraphProto,
        opsets: Mapping[str, int],
        scope: str = "",
        outer: _GraphChecker | None = None,
    ) -> None:
        self._model = model
        self._proto = proto
        self._opsets = opsets
        self._scope = scope
        self._outer = outer
        # The types and the small constants so far, with those taken from outside. A constant has no name in here.
        self._types: dict[str, RuntimeType | None] = {"": None}
        self._constants: dict[str, bytes] = {}
        if outer is not None:
            captured = names_captured(proto)
            self._types.update((name, outer._types[name]) for name in captured if name in outer._types)
            self._constants.update((name, outer._constants[name]) for name in captured if name in outer._constants)
        self._own_names: set[str] = set()
        self._initializer_names: set[str] = set()  # A later constant of the same name replaces one of these.
        self._current_node = NodeProto()  # The node whose subgraphs are being checked.
        self._names_before_current: set[str] | None = None  # This is worked out only if a subgraph repeats a name.
        # Of several declarations of one name, the runtime takes that of the input, or else that of the output.
        self._declared: dict[str, RuntimeType] = {}
        for info in (*proto.value_info, *proto.output, *proto.input):
            if (declared := from_proto(info.type)) is not None:
                self._declared[info.name] = declared

    def check(self, inputs: Types | None = None, constants: Sequence[bytes | None] = ()) -> Types:
        """Check the graph and return its output types. Only the main graph is given no `inputs`."""
        self._check_inputs(inputs)
        self._constants.update((info.name, data) for info, data in zip(self._proto.input, constants) if data)
        self._check_initializers(is_main_graph=inputs is None)
        self._check_outer_declarations()
        self._check_nodes(must_be_sorted=inputs is not None)
        for info in self._proto.output:
            if info.name not in self._own_names:
                is_outer = info.name and info.name in self._types
                origin = (
                    "comes straight from an outer graph, and needs an Identity" if is_outer else "is never computed"
                )
                self._report(ProblemKind.STRUCTURE, f"the output {info.name!r} {origin}", tensor=info.name)
        return [self._types.get(info.name) for info in self._proto.output]

    def _report(self, kind: ProblemKind, text: str, node: NodeProto | None = None, tensor: str = "") -> None:
        self._add([LoadProblem(kind, text, "" if node is None else describe_node(node), str(tensor))])

    def _add(self, problems: Iterable[LoadProblem]) -> None:
        self._model.problems += (problem._replace(scope=self._scope) for problem in problems)

    # Inputs, initializers and declarations

    def _check_inputs(self, given_types: Types | None) -> None:
        initializers = {tensor.name for tensor in self._proto.initializer}
        infos: Sequence[ValueInfoProto] = self._proto.input
        if given_types is not None and len(infos) != len(given_types):
            infos = [info for info in infos if info.name not in initializers]
        for index, info in enumerate(infos):
            name, declared = info.name, self._declared.get(info.name)
            if name in self._own_names:
                self._report(ProblemKind.DUPLICATE_TENSOR_NAME, f"two inputs are named {name!r}", tensor=name)
            self._own_names.add(name)
            self._constants.pop(name, None)
            if given_types is not None:
                given = given_types[index] if index < len(given_types) else None
                self._types[name] = self._reconcile(name, given, "the input {} is given", strict=True)
                continue
            self._types[name] = declared if declared is not None and declared.code else None
            if self._types[name] is None and name not in initializers and not info.type.HasField("sparse_tensor_type"):
                self._report(ProblemKind.STRUCTURE, f"the input {name!r} has no element type", tensor=name)

    def _check_initializers(self, is_main_graph: bool) -> None:
        input_names = {info.name for info in self._proto.input}
        for tensor in self._proto.initializer:
            name = tensor.name
            declared = self._types.get(name) if name in input_names else None
            self._define_constant(name, tensor)
            if declared is None:  # The runtime ignores what `value_info` and the outputs say of a constant.
                continue
            self._reconcile(name, self._types[name], "the initializer of the input {} is", strict=True)
            if is_main_graph and self._model.ir_version >= 4:  # The caller may feed another value.
                self._constants.pop(name, None)
                self._types[name] = declared
        for sparse in self._proto.sparse_initializer:
            self._own_names.add(sparse.values.name)
            self._types[sparse.values.name] = RuntimeType(sparse.values.data_type, tuple(sparse.dims))

    def _check_outer_declarations(self) -> None:
        """Check what a subgraph declares of the values that it takes from the enclosing graphs."""
        if self._outer is None or self._types.keys().isdisjoint(self._declared.keys() - self._own_names):
            return
        own_names = self._own_names.union(name for node in self._proto.node for name in node.output)
        for name in dict.fromkeys(name for node in self._proto.node for name in names_needed(node)):
            if name in self._declared and name in self._types and name not in own_names:
                self._types[name] = self._reconcile(name, self._types[name], "the outer tensor {} is", strict=True)

    def _define_constant(self, name: str, tensor: TensorProto) -> None:
        code, dims = tensor.data_type, tuple(tensor.dims[:])
        self._own_names.add(name)
        self._initializer_names.add(name)
        self._types[name] = RuntimeType(code, dims) if code else None
        self._constants.pop(name, None)
        limit = _MAX_INDEX_ELEMENTS if code in _INDEX_CODES else _MAX_OTHER_ELEMENTS
        if len(dims) <= 1 and sum(dims) <= limit:
            nameless = TensorProto()
            nameless.CopyFrom(tensor)
            nameless.ClearField("name")
            self._constants[name] = nameless.SerializeToString()

    def _reconcile(
        self, name: str, actual: RuntimeType | None, subject: str, node: NodeProto | None = None, strict: bool = False
    ) -> RuntimeType | None:
        """Compare a value's type with its declaration, and return the type to go on with.

        Args:
            name: The value.
            actual: The type that it has, if that is known.
            subject: The start of a message, which the actual type will follow. It has `{}` for the name.
            node: The node that gives the value, if any.
            strict: Whether the shape must fit too. For the output of a node, the runtime only warns of that.
        """
        declared = self._declared.get(name)
        if declared is None or declared == actual:
            return actual
        if actual is None:
            return declared if declared.code else None
        start = subject.format(repr(name))
        if not declared.has_type_of(actual):
            text = f"{start} {actual.name}, but is declared as {declared.name if declared.code else 'UNDEFINED'}"
            self._report(ProblemKind.DECLARED_TYPE, text, node, name)
            return actual
        if strict and dims_conflict(actual.dims, declared.dims):
            self._report(ProblemKind.DECLARED_SHAPE, f"{start} {actual}, but is declared as {declared}", node, name)
            return actual
        return actual.with_dims(merge_dims(actual.dims, declared.dims))

    # Nodes

    def _check_nodes(self, must_be_sorted: bool) -> None:
        nodes: Sequence[NodeProto] = self._proto.node[:]
        self._add(duplicate_node_names(nodes))
        if not is_sorted(nodes, self._types):
            output_names = {name for node in nodes for name in node.output}
            undefined = {name for node in nodes for name in names_needed(node)} - output_names
            ordered, cycle = sort_nodes(nodes, self._own_names)
            if cycle is not None:
                self._add([cycle])
                self._types = dict.fromkeys(output_names) | self._types
            elif must_be_sorted and not is_sorted(nodes, undefined.union(self._types)):
                self._report(ProblemKind.NODE_ORDER, "the nodes are not in topological order")
            nodes = ordered
        for node in nodes:
            self._check_node(node)

    def _hides_outer_name(self, name: str) -> bool:
        """Return whether an enclosing graph is certain to have a value of this name by the time that this one runs."""
        outer = self._outer
        while outer is not None:
            if name in outer._own_names:
                if outer._names_before_current is None:
                    outer._names_before_current = names_before(outer._current_node, outer._proto)
                if name in outer._names_before_current:
                    return True
            outer = outer._outer
        return False

    def _check_node(self, node: NodeProto) -> None:
        output_names = node.output[:]
        tensor = _value_of_constant(node) if is_constant(node) and len(output_names) == 1 else None
        for name in filter(None, output_names):
            if name in self._own_names and (tensor is None or name not in self._initializer_names):
                self._report(ProblemKind.DUPLICATE_TENSOR_NAME, f"another tensor is named {name!r} too", node, name)
            elif self._hides_outer_name(name):
                self._report(ProblemKind.SHADOWED_NAME, f"an outer graph has a tensor {name!r} too", node, name)
            self._own_names.add(name)
        if tensor is not None:
            self._define_constant(output_names[0], tensor)
            return

        input_names = node.input[:]
        for name in input_names:
            if name not in self._types:
                text = f"it needs {name!r}, which is no input, initializer or output of a node"
                self._report(ProblemKind.STRUCTURE, text, node, name)
        verdict = self._verdict(node, input_names, len(output_names))
        for objection in verdict.objections:
            if objection.unless_declared and (declared := self._declared.get(output_names[0])) and declared.code:
                continue
            tensor_name = input_names[objection.inputs[-1]] if objection.inputs else ""
            self._report(objection.kind, objection.name_inputs(input_names), node, tensor_name)
        for index, name in enumerate(output_names):
            if name:
                actual = verdict.outputs[index] if index < len(verdict.outputs) else None
                self._types[name] = self._reconcile(name, actual, "its output {} is", node)
                self._constants.pop(name, None)

    def _verdict(self, node: NodeProto, input_names: list[str], output_count: int) -> Verdict:
        inputs = tuple(map(self._types.get, input_names))
        constants = tuple(map(self._constants.get, input_names))
        op_id = (node.domain, node.op_type, node.overload)
        attributes = node.attribute[:]
        if attributes and (subgraphs := subgraphs_of(node)) and op_id not in self._model.functions:
            return self._check_control_flow(node, inputs, subgraphs)
        present = (tuple(map(bool, input_names)), tuple(map(bool, node.output)) if output_count > 1 else output_count)
        attribute_bytes = tuple(map(AttributeProto.SerializeToString, attributes))
        key = (op_id, self._opsets.get(domain_of(node)), inputs, constants, present, attribute_bytes)
        verdict = self._model.verdicts.get(key)
        if verdict is None:
            if op_id in self._model.functions:
                verdict = self._check_call(node, self._model.functions[op_id], inputs, constants)
            else:
                tensors = {name: TensorProto.FromString(data) for name, data in zip(input_names, constants) if data}
                verdict = check_op(node, inputs, tensors, self._opsets)
            self._model.verdicts[key] = verdict
        return verdict

    def _check_control_flow(self, node: NodeProto, inputs: Types, subgraphs: Mapping[str, GraphProto]) -> Verdict:
        verdict = check_op(node, inputs, {}, self._opsets)
        self._current_node, self._names_before_current = node, None
        results = {}
        for name, subgraph in subgraphs.items():
            scope = f"the {name} of {describe_node(node)}"
            given = None if verdict.objections else body_inputs(node, inputs, self._opsets)
            checker = _GraphChecker(self._model, subgraph, self._opsets, scope, outer=self)
            results[name] = checker.check([None] * len(subgraph.input) if given is None else given)
        return verdict if verdict.objections else node_outputs(node, inputs, results, self._opsets)

    def _check_call(
        self, node: NodeProto, function: FunctionProto, inputs: Types, constants: Sequence[bytes | None]
    ) -> Verdict:
        """Check the body of one of the model's functions, for the attributes and the inputs of this call."""
        model = self._model
        if any(function is caller for caller in model.call_stack):
            return refusal(ProblemKind.STRUCTURE, "the function calls itself")
        model.call_count += 1
        if len(model.call_stack) > MAX_NESTING or model.call_count > MAX_BODIES or subgraphs_of(node):
            return Verdict()
        try:
            body = instantiate_function(function, node, (), [])
        except (ArityError, UnicodeDecodeError) as error:
            return refusal(ProblemKind.INVALID_NODE, str(error))
        objections = []
        if (domain := domain_of(node)) not in self._opsets and domain not in BUILT_IN_DOMAINS:
            objections.append(Objection(ProblemKind.VERSION, f"its domain {domain!r} is not among the imported opsets"))
        imports = opset_versions(function.opset_import)
        for missing in sorted({domain_of(inner) for inner in function.node} - imports.keys()):
            text = f"its function does not import the domain {missing or 'ai.onnx'!r}"
            objections.append(Objection(ProblemKind.VERSION, text))
        present = [index for index, name in enumerate(node.input) if name]
        opsets = {**imports, **self._opsets}  # The runtime inlines the body, which must then fit the model's opsets.
        checker = _GraphChecker(model, body, opsets, f"the function {function.name!r}")
        model.call_stack.append(function)
        outputs = checker.check([inputs[index] for index in present], [constants[index] for index in present])
        model.call_stack.pop()
        return Verdict(outputs, objections)


def _value_of_constant(node: NodeProto) -> TensorProto | None:
    """Return the tensor of a Constant node, or None if it is sparse or malformed."""
    if not node.attribute:
        return None
    attribute = node.attribute[0]
    if attribute.type == AttributeProto.TENSOR:
        return attribute.t
    if attribute.type not in _CODES_BY_ATTRIBUTE_TYPE or attribute.ref_attr_name:
        return None
    value = decode_attribute(attribute)
    dims, elements = ([len(value)], value) if isinstance(value, tuple) else ([], [value])
    return helper.make_tensor("", _CODES_BY_ATTRIBUTE_TYPE[attribute.type], dims, elements)
