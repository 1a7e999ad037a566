"""Reads the types of many values at once, as an exporter does.

`Value.type` simplifies a value's local type under the conditions of the whole model, and gives each dim bounds of its
own. A model has far fewer distinct types than values, and a file has no place for those bounds. So `reported_types`
works out each distinct type once.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from opgraph.errors import OpgraphError
from opgraph.graph.inference.cache import is_fully_simplified, refinement_of
from opgraph.graph.value import Value, type_or_none
from opgraph.types import TensorType, ValueType
from opgraph.types.value_types import dims_in, static_type

if TYPE_CHECKING:
    from opgraph.graph.graph import Graph


def reported_types(graph: Graph, values: Iterable[Value]) -> list[ValueType | None]:
    """Return for each value of the graph a type with the element type and the formulas of `Value.type`.

    It may lack the elements and have looser bounds. It is None if inference fails at the value's node or upstream.
    """
    cache = graph._inference_cache
    try:
        graph.infer()  # This settles the names of data-dependent sizes, so that no type changes while they are read.
    except OpgraphError:
        return list(map(type_or_none, values))
    inference = cache.current()
    if inference is None or cache.root().graph._is_being_rewritten:
        return list(map(type_or_none, values))

    by_local_type: dict[ValueType, ValueType] = {}
    types: list[ValueType | None] = []
    for value in values:
        local_type = inference.type(value)
        reported = by_local_type.get(local_type)
        if reported is None:
            if isinstance(local_type, TensorType) and local_type.static_shape is not None:
                reported = by_local_type[local_type] = static_type(local_type.dtype, local_type.static_shape)
            elif is_fully_simplified(local_type):
                reported = by_local_type[local_type] = local_type
            else:
                reported = value.type
                # What a value's own facts say of an anonymous size need not hold for another value.
                has_formulas = all(dim.is_known for dim in dims_in(local_type))
                if has_formulas and refinement_of(graph).depends_on_local_type_alone(value, cache.current):
                    by_local_type[local_type] = reported
        types.append(reported)
    return types
