"""opgraph as an ONNX backend."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, helper
from onnx.backend import base

from opgraph.formats.onnx.reading.importer import read_model
from opgraph.formats.onnx.schemas import NEWEST_OPSET
from opgraph.graph import Graph, evaluate


class BackendRep(base.BackendRep):
    """A model that is ready to run."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Outputs in order, for inputs given in order or by name."""
        if not isinstance(inputs, Mapping):
            given = [inputs] if isinstance(inputs, np.ndarray) else list(inputs)
            wanted = self.graph.required_inputs
            inputs = {
                value.name: x for value, x in zip(wanted if len(given) <= len(wanted) else self.graph.inputs, given)
            }
        results = evaluate(self.graph, inputs)
        names = [value.name for value in self.graph.outputs]
        return base.namedtupledict("Outputs", names)(*(results[name] for name in names))


class Backend(base.Backend):
    """Runs models on the CPU with opgraph's evaluator."""

    @classmethod
    def prepare(cls, model: ModelProto, device: str = "CPU", **kwargs: Any) -> BackendRep:
        """Read a model."""
        return BackendRep(read_model(model))

    @classmethod
    def run_node(
        cls, node: NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
    ) -> Any:
        """Run one node, at `opset_version` or the newest opset."""
        sources, results = (
            [helper.make_empty_tensor_value_info(n) for n in names if n] for names in (node.input, node.output)
        )
        imports = [helper.make_opsetid("", kwargs.get("opset_version", NEWEST_OPSET))]
        return cls.prepare(
            helper.make_model(helper.make_graph([node], "node", sources, results), opset_imports=imports)
        ).run(inputs)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        """Only the CPU."""
        return device.partition(":")[0] == "CPU"
