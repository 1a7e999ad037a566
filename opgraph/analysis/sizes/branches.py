"""What each branch needs beyond the model's own rules, where the data chooses which one runs."""

from collections.abc import Iterator, Sequence

import attrs

from opgraph.analysis.costs.counting import attribute_holding
from opgraph.analysis.sizes.constraints import Constraint, SizeRule, SolvedConstraints
from opgraph.dims.atoms import Symbol
from opgraph.graph import Graph, Node
from opgraph.graph.inference.engine import Inference
from opgraph.graph.inference.session import depends_only_on_inputs
from opgraph.ops import Cast, Equal, If


@attrs.frozen
class BranchRules:
    """The rules that hold only where one subgraph of a node runs. `when` says in words where that is."""

    node: Node
    graph: Graph
    when: str
    rules: tuple[SizeRule, ...]

    def __str__(self) -> str:
        return f"{self.when}: {'; '.join(map(str, self.rules))}"


def chosen_by_data(types: Inference) -> Iterator[tuple[Node, Inference]]:
    for node in types.graph.nodes:
        for graph, runs in types.runs(node).items() if node.subgraphs else ():
            if not depends_only_on_inputs(runs.when) and (body := types.body(node, graph)) is not None:
                yield node, body


def branch_rules(
    types: Inference, symbols: Sequence[Symbol], outer: Sequence[Constraint], least: int, context: str = ""
) -> Iterator[BranchRules]:
    """`outer` are the constraints that hold around this graph."""
    known = None
    for node, body in chosen_by_data(types):
        known = known or {rule.text for rule in SolvedConstraints(symbols, outer, least).rules()}
        needs = (need for need in body.requirements() if need[1].condition.variables <= set(symbols))
        own = [Constraint(each.condition, inner, each.reason) for inner, each in needs]
        when = f"{context} and " if context else "when "
        when += _case_text(node, body.graph)
        constraints = [*own, *outer]
        rules = tuple(rule for rule in SolvedConstraints(symbols, constraints, least).rules() if rule.text not in known)
        if rules:
            yield BranchRules(node, body.graph, when, rules)
        yield from branch_rules(body, symbols, constraints, least, when)


def _case_text(node: Node, graph: Graph) -> str:
    name = attribute_holding(node, graph)
    if not node.op.is_a(If):
        return f"{node} runs its {name}"
    flag, holds = node.inputs[0], name == "then_branch"
    while flag.made_by(Cast) or flag.node.op.is_view:
        flag = flag.node.inputs[0]
    if flag.made_by(Equal):
        subject, number = sorted(flag.node.inputs, key=lambda value: value.tensor_type.values is not None)
        if numbers := number.tensor_type.values:
            return f"{subject.name} {'==' if holds else '!='} {numbers[0]}"
    return f"{flag.name} is {str(holds).lower()}"
