"""Implements ONNX's backend interface, `onnx.backend.base`, with opgraph's evaluator.

This lets ONNX's conformance suite, and any other tool that takes a backend, run models in opgraph. Users reach the
class `Backend` as `opgraph.formats.onnx.backend`.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, helper
from onnx.backend import base

from opgraph.arguments import check_kind, check_list
from opgraph.formats.onnx.reading.delegation import untyped_declarations
from opgraph.formats.onnx.reading.importer import read_model
from opgraph.formats.onnx.schemas import NEWEST_OPSET
from opgraph.graph import Graph, evaluate


class BackendRep(base.BackendRep):
    """A model that has been read and is ready to run, any number of times."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Run the model.

        Args:
            inputs: A mapping from names to data, a list of data in the order of the inputs, or a single array. A list
                skips the inputs that have defaults, unless it is longer than the list of the required inputs.
            **kwargs: Ignored.

        Returns:
            The outputs in order, in a tuple that can also be indexed by their names.
        """
        if not isinstance(inputs, Mapping):
            inputs = [inputs] if isinstance(inputs, np.ndarray) else inputs
            data = check_list(inputs, object, "inputs", "a list or a dict of arrays", "run([array])")
            required = self.graph.required_inputs
            fed_values = required if len(data) <= len(required) else self.graph.inputs
            inputs = {value.name: datum for value, datum in zip(fed_values, data)}
        results = evaluate(self.graph, inputs)
        names = [value.name for value in self.graph.outputs]
        outputs_class = base.namedtupledict("Outputs", names)
        return outputs_class(*(results[name] for name in names))


class Backend(base.Backend):
    """An ONNX backend that runs models on the CPU with opgraph's evaluator.

    Example:
        >>> from onnx import helper
        >>> from opgraph.formats.onnx import backend
        >>> backend.run_node(helper.make_node("Neg", ["x"], ["y"]), [np.array([2, -3])])[0].tolist()
        [-2, 3]
    """

    @classmethod
    def prepare(cls, model: ModelProto, device: str = "CPU", **kwargs: Any) -> BackendRep:
        """Read a model, and return an object whose `run` method evaluates it. The other arguments are ignored."""
        check_kind(model, ModelProto, "model", "a ModelProto", "backend.prepare(onnx.load(path))")
        return BackendRep(read_model(model))

    @classmethod
    def run_node(
        cls, node: NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
    ) -> Any:
        """Run one standard node, and return its outputs.

        Args:
            node: The node to run.
            inputs: The data for the inputs that the node does not omit, as for `BackendRep.run`.
            device: Ignored.
            outputs_info: Ignored.
            **kwargs: `opset_version` chooses the opset, which is the newest by default.
        """
        check_kind(node, NodeProto, "node", "a NodeProto", "backend.run_node(onnx.helper.make_node(...), [array])")
        graph = helper.make_graph([node], "node", untyped_declarations(node.input), untyped_declarations(node.output))
        imports = [helper.make_opsetid("", kwargs.get("opset_version", NEWEST_OPSET))]
        return cls.prepare(helper.make_model(graph, opset_imports=imports)).run(inputs)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        """Return whether the device is a CPU, such as `CPU` or `CPU:0`."""
        check_kind(device, str, "device", "a name", "backend.supports_device('CPU')")
        return device.partition(":")[0] == "CPU"
