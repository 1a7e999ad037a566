"""The description of one reason why a model will not load."""

import enum
from typing import NamedTuple


class ProblemKind(enum.StrEnum):
    """The kinds of problem. Those of one kind have the same remedy."""

    DECLARED_TYPE = "declared_type"
    DECLARED_SHAPE = "declared_shape"
    MIXED_TYPES = "mixed_types"
    UNSUPPORTED_TYPE = "unsupported_type"
    INVALID_INPUTS = "invalid_inputs"
    INVALID_NODE = "invalid_node"
    DUPLICATE_NODE_NAME = "duplicate_node_name"
    DUPLICATE_TENSOR_NAME = "duplicate_tensor_name"
    SHADOWED_NAME = "shadowed_name"
    NODE_ORDER = "node_order"
    STRUCTURE = "structure"
    VERSION = "version"
    EXTERNAL_DATA = "external_data"
    EXTERNAL_SHAPE = "external_shape"
    INVALID_TENSOR = "invalid_tensor"
    CUSTOM_OP = "custom_op"


class LoadProblem(NamedTuple):
    """One reason why a runtime will refuse a model."""

    kind: ProblemKind
    text: str
    """What is wrong, in words that follow the name of the node if there is one."""
    node: str = ""
    """The node at fault, such as `Cast 'cast_1'`, or "" if the problem is not about one."""
    tensor: str = ""
    """The name of the tensor at fault, or "" if the problem is not about one."""
    scope: str = ""
    """The subgraph or function that the problem lies in, such as `the body of Loop 'loop'`. The main graph has ""."""

    @property
    def is_fault(self) -> bool:
        """False if the model may be valid, and load once the runtime is given a library of custom ops."""
        return self.kind is not ProblemKind.CUSTOM_OP

    def __str__(self) -> str:
        text = f"{self.node}: {self.text}" if self.node else self.text
        return f"{text} (in {self.scope})" if self.scope else text
