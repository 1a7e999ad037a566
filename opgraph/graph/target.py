"""The ops that a pass may add to a model, given the opsets that the model imports."""

from collections.abc import Mapping

from opgraph.arguments import check_int, check_kind
from opgraph.graph.op import STANDARD_DOMAIN, Op
from opgraph.types import ElementType
from opgraph.types.element_type import element_type

DEFAULT_OPSET = 22
"""The ONNX opset of a new graph: the first at which `onnx`'s own inference agrees with runtimes on `ceil_mode`."""


class Target:
    """Tells which ops exist in some ONNX opsets. A pass asks `graph.target` before it adds a node.

    Args:
        opsets: The version of each ONNX domain. The key `""` is the default domain.

    Example:
        >>> og.graph.Target({"": 13}).has(ops.HardSwish())
        False
        >>> og.graph.Target({"": 14}).has(ops.HardSwish())
        True
    """

    def __init__(self, opsets: Mapping[str, int]) -> None:
        check_kind(opsets, Mapping, "opsets", "a dict of versions by domain", "Target({'': 17})")
        self.opsets = {
            domain: check_int(version, "a version", "Target({'': 17})") for domain, version in opsets.items()
        }
        self._cache: dict[tuple[Op, ElementType | None], bool] = {}

    def has(self, op: Op, dtype: ElementType | None = None) -> bool:
        """Return whether the op, with its attributes, can be written as a single node.

        A custom op can, unless the model imports its domain at a version older than the op's. A domain that the model
        does not import yet is added when it is saved. Whether a runtime implements the op is another question.

        Args:
            op: The op to look for.
            dtype: If given, the op must also take a first input of this element type.
        """
        check_kind(op, Op, "op", "an op with its attributes", "target.has(ops.Gelu())")
        dtype = None if dtype is None else element_type(dtype)
        if dtype is not None and dtype not in op.element_types:
            return False
        if op.domain:  # A custom op states its own domain and version. A built-in op has no `domain`.
            # ONNX has two names for the default domain. A custom op uses "ai.onnx", and `opsets` uses "".
            if op.domain == STANDARD_DOMAIN:
                return self.opsets.get("", 0) >= op.version
            return self.opsets.get(op.domain, op.version) >= op.version
        if (op, dtype) not in self._cache:
            # Only the ONNX exporter, a higher layer, knows how a built-in op is written at each opset.
            from opgraph.formats.onnx.writing.target import has_op

            self._cache[op, dtype] = has_op(op, self.opsets.get("", 0), dtype)
        return self._cache[op, dtype]

    def __repr__(self) -> str:
        return f"Target({self.opsets})"
