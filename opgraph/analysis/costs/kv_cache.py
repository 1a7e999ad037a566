"""A decoder's cache: the inputs that come back as outputs, longer along one axis."""

from collections.abc import Iterator

from opgraph.dims import Dim, at_least
from opgraph.dims.atoms import Symbol
from opgraph.dims.expr import ZERO, product
from opgraph.dims.facts import NO_FACTS
from opgraph.graph import Graph, Value
from opgraph.ops import If
from opgraph.types import TensorType


def cache_bytes_per_token(graph: Graph) -> Dim | None:
    """None if the model has no cache."""
    presents = [[x for x in _forms(value) if x.known_dims] for value in graph.outputs]
    total = ZERO
    for value in graph.required_inputs:
        past = value.tensor_type
        for forms in presents if past.known_dims and past.rank > 2 else ():
            if (axis := _growing_axis(past, forms)) is not None:
                others = (dim for at, dim in enumerate(past.dims) if at != axis)
                total += product(others) * past.dtype.numpy.itemsize
                presents.remove(forms)
                break
    return total or None


def _forms(output: Value) -> Iterator[TensorType]:
    """Its type, and in a merged decoder that of each branch."""
    branches = output.node.subgraphs if output.made_by(If) else ()
    for value in output, *(branch.outputs[output.index] for branch in branches):
        if isinstance(kind := value.type, TensorType):
            yield kind


def _growing_axis(past: TensorType, forms: list[TensorType]) -> int | None:
    for present in (form for form in forms if (form.dtype, form.rank) == (past.dtype, past.rank)):
        changed = [axis for axis in range(past.rank) if past.dims[axis] != present.dims[axis]]
        if len(changed) == 1:
            before, after = past.dims[changed[0]], present.dims[changed[0]]
            is_joined = isinstance(before.as_atom(), Symbol) and before.variables <= after.variables
            # One that only scales its input, as an upsampler does, has no other symbol.
            if is_joined and len(after.variables) > 1 and NO_FACTS.decide(at_least(after, before)):
                return changed[0]
    return None
