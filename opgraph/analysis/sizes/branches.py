"""The size rules of subgraphs that run only for some data.

If the data chooses the branch of an If, the model's own rules have only what is needed whichever branch runs. What one
branch needs beyond that is reported apart, as in `when rate == 16000: L >= 256`. The same goes for the body of a loop
that may not run at all.
"""

from collections.abc import Iterator, Sequence

import attrs

from opgraph.analysis.costs.counting import subgraph_attribute_name
from opgraph.analysis.sizes.constraints import Constraint, SizeRule, SolvedConstraints
from opgraph.dims.atoms import Symbol
from opgraph.graph import Graph, Node
from opgraph.graph.inference.engine import Inference
from opgraph.graph.inference.session import depends_only_on_inputs
from opgraph.ops import Cast, Equal, If


@attrs.frozen
class BranchRules:
    """The rules that the input sizes must meet only if one subgraph of a node runs.

    Attributes:
        node: The node that has the subgraph, such as an If.
        graph: The subgraph.
        when: The circumstances in which it runs, in words, such as `when rate == 16000`.
        rules: The rules that differ from those outside the subgraph.
    """

    node: Node
    graph: Graph
    when: str
    rules: tuple[SizeRule, ...]

    def __str__(self) -> str:
        return f"{self.when}: {'; '.join(map(str, self.rules))}"


def data_dependent_branches(inference: Inference) -> Iterator[tuple[Node, Inference]]:
    """Yield the parent node and the inference of each subgraph for which the input sizes do not say whether it runs."""
    for node in inference.graph.nodes:
        if not node.subgraphs:
            continue
        for subgraph, runs in inference.runs(node).items():
            if not depends_only_on_inputs(runs.when):
                body = inference.body(node, subgraph)
                if body is not None:
                    yield node, body


def branch_rules(
    inference: Inference, symbols: Sequence[Symbol], outer: Sequence[Constraint], nonempty: bool, outer_when: str = ""
) -> Iterator[BranchRules]:
    """Yield the further rules of each data-dependent branch of a graph, and of the branches nested in it.

    Args:
        inference: The inference of the graph.
        symbols: The symbols of the model's inputs. Requirements that involve any other symbol are left out.
        outer: The constraints that hold whenever this graph runs.
        nonempty: Whether the rules cover only sizes from 1 on.
        outer_when: The circumstances in which this graph runs, if it is a branch itself.
    """
    branches = list(data_dependent_branches(inference))
    if not branches:
        return
    outer_texts = {rule.text for rule in SolvedConstraints(symbols, outer, nonempty).rules()}
    input_symbols = set(symbols)
    for node, body in branches:
        constraints = [
            Constraint(requirement.condition, inner_node, requirement.reason)
            for inner_node, requirement in body.requirements()
            if requirement.condition.variables <= input_symbols
        ]
        constraints += outer
        case = _describe_case(node, body.graph)
        when = f"{outer_when} and {case}" if outer_when else f"when {case}"
        all_rules = SolvedConstraints(symbols, constraints, nonempty).rules()
        new_rules = tuple(rule for rule in all_rules if rule.text not in outer_texts)
        if new_rules:
            yield BranchRules(node, body.graph, when, new_rules)
        yield from branch_rules(body, symbols, constraints, nonempty, when)


def _describe_case(node: Node, subgraph: Graph) -> str:
    """Return words for when a subgraph runs, such as `rate == 16000` or `use_cache is false`."""
    attribute = subgraph_attribute_name(node, subgraph)
    if not node.op.is_a(If):
        return f"{node} runs its {attribute}"
    is_then_branch = attribute == "then_branch"
    flag = node.inputs[0]
    # Casts and reshapes are skipped, to reach a value whose name the user may know.
    while flag.made_by(Cast) or flag.node.op.is_view:
        flag = flag.node.inputs[0]
    if flag.made_by(Equal):
        subject, constant = sorted(flag.node.inputs, key=lambda value: value.tensor_type.values is not None)
        elements = constant.tensor_type.values
        if elements:
            return f"{subject.name} {'==' if is_then_branch else '!='} {elements[0]}"
    return f"{flag.name} is {'true' if is_then_branch else 'false'}"
