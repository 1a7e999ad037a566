"""What a model may contain."""

from collections.abc import Mapping

from opgraph.graph.op import STANDARD_DOMAIN, Op
from opgraph.types import ElementType
from opgraph.upcalls import Upcalls


class Target:
    """The ops of some opsets. A pass asks before it adds one."""

    def __init__(self, opsets: Mapping[str, int]) -> None:
        self.opsets = dict(opsets)
        self._answers: dict[tuple[Op, ElementType | None], bool] = {}

    def has(self, op: Op, dtype: ElementType | None = None) -> bool:
        """Whether one node can be this op with these attributes; if `dtype` is given, on such a first input."""
        if dtype is not None and dtype not in op.element_types:
            return False
        if op.domain:
            return self.opsets.get("" if op.domain == STANDARD_DOMAIN else op.domain, 0) >= op.version
        if (op, dtype) not in self._answers:
            self._answers[op, dtype] = Upcalls.onnx_has(op, self.opsets.get("", 0), dtype)
        return self._answers[op, dtype]

    def __repr__(self) -> str:
        return f"Target({self.opsets})"
