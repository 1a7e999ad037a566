"""Answers questions about a graph without running it.

Shape inference gives each tensor a shape whose dims are formulas of the input sizes, and records what each node needs
of those sizes. The analyses read those results, and none of them changes the graph.

- `sizes`: `valid_sizes`, which says which input sizes a model accepts.
- `value_range`: what the elements of an integer tensor may be, which `sizes` needs in order to check indices.
- `short_forms`: the shorter formulas that shapes have at the sizes that a model is meant for.
- `explanation`: `explain`, which says why a tensor has its shape.
- `data_sizes`: what each size that depends on the data is, and its number in a run that the caller makes.
- `costs`: `cost`, which counts parameters, arithmetic and memory.
- `op_counts`: how many nodes each op has.
- `codegen`: `shape_code`, which writes the size checks and the output shapes as a Python or C function.
- `receptive_fields`: `receptive_field`, which says which part of the input an output element depends on.
- `axis_flow`: how axes run from tensor to tensor, for receptive fields, tiling and padding.
"""

from typing import TYPE_CHECKING

from opgraph import lazy

if TYPE_CHECKING:
    from opgraph.analysis.codegen import shape_code
    from opgraph.analysis.costs.counting import BodyCost, NodeCost
    from opgraph.analysis.costs.report import Cost, cost
    from opgraph.analysis.costs.totals import Summary
    from opgraph.analysis.explanation import Explanation, Step, explain
    from opgraph.analysis.receptive_fields.axis_field import AxisField, FieldPart
    from opgraph.analysis.receptive_fields.field import ReceptiveField, receptive_field
    from opgraph.analysis.sizes.branches import BranchRules
    from opgraph.analysis.sizes.constraints import Constraint, SizeRule
    from opgraph.analysis.sizes.valid import ValidSizes, valid_sizes

__all__ = [
    "AxisField",
    "BodyCost",
    "BranchRules",
    "Constraint",
    "Cost",
    "Explanation",
    "FieldPart",
    "NodeCost",
    "ReceptiveField",
    "SizeRule",
    "Step",
    "Summary",
    "ValidSizes",
    "cost",
    "explain",
    "receptive_field",
    "shape_code",
    "valid_sizes",
]

if not TYPE_CHECKING:  # A type checker that saw `__getattr__` would accept any misspelt name.
    __dir__ = lazy.list_public_names(__name__)
    __getattr__ = lazy.import_on_first_use(
        __name__,
        {
            "codegen": ["shape_code"],
            "costs.counting": ["BodyCost", "NodeCost"],
            "costs.report": ["Cost", "cost"],
            "costs.totals": ["Summary"],
            "explanation": ["Explanation", "Step", "explain"],
            "receptive_fields.axis_field": ["AxisField", "FieldPart"],
            "receptive_fields.field": ["ReceptiveField", "receptive_field"],
            "sizes.branches": ["BranchRules"],
            "sizes.constraints": ["Constraint", "SizeRule"],
            "sizes.valid": ["ValidSizes", "valid_sizes"],
        },
    )
