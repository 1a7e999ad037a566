"""Converts a model to float16 with a random set of kept nodes. Whatever stays, the result must load."""

from opgraph.passes.inliner import with_functions_inlined
from opgraph.precision.choices import Cause, Choices
from opgraph.precision.retyping import converted
from opgraph.types import ElementType


def convert_at_random(graph, rng, io="float32"):
    """Return a float16 copy of a graph, in which none, some or most of the nodes stay."""
    graph, choices, share = with_functions_inlined(graph), Choices(), rng.choice([0, 0.2, 0.6])
    choices.keep([node for scope in graph.walk() for node in scope.nodes if rng.random() < share], Cause.REQUESTED)
    return converted(graph, choices, io=ElementType(io))
