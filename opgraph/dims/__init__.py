"""Symbolic integers on sympy: bounds, conditions, proofs, parsing and printing."""

from ._conditions import Condition, at_least, divisible, equal
from ._dim import Dim, broadcast, interval, maximum, minimum, symbol
from ._facts import prove
from ._parsing import dim

# Not public: what the layers above need of this one.
# isort: off
from ._atoms import (
    Atom as Atom,
    Bound as Bound,
    Broadcast as Broadcast,
    FloorDiv as FloorDiv,
    INF as INF,
    Max as Max,
    Min as Min,
    Origin as Origin,
    Symbol as Symbol,
)
from ._conditions import (
    FALSE as FALSE,
    Kind as Kind,
    MAX_PARTS as MAX_PARTS,
    TRUE as TRUE,
    all_of as all_of,
    any_of as any_of,
    compared as compared,
    conjuncts as conjuncts,
    dims_of as dims_of,
    holds as holds,
    indicator as indicator,
    substitute as substitute,
)
from ._dim import (
    ONE as ONE,
    ZERO as ZERO,
    fresh as fresh,
    from_terms as from_terms,
    map_atoms as map_atoms,
    namesakes as namesakes,
    of_atom as of_atom,
    product as product,
    replace as replace,
    static as static,
    total as total,
    unwrap as unwrap,
    values_of as values_of,
    wrap as wrap,
)
from ._facts import Facts as Facts, NO_FACTS as NO_FACTS
from ._magnitude import (
    ANY_SIZE as ANY_SIZE,
    Assumed as Assumed,
    Groups as Groups,
    SizeLimits as SizeLimits,
    WIDE as WIDE,
    greatest_magnitude as greatest_magnitude,
    rewrite_assumptions as rewrite_assumptions,
    stays_within as stays_within,
)
from ._parsing import (
    DimLike as DimLike,
    MAX_TEXT as MAX_TEXT,
    is_placeholder as is_placeholder,
    parse_formula as parse_formula,
)
from ._printing import dim_latex as dim_latex, latex as latex, terms_text as terms_text
from ._ratio import FloatFormat as FloatFormat, Ratio as Ratio, exact_ratio as exact_ratio
from ._solver import EMPTY as EMPTY, SizeSet as SizeSet, solve as solve
from ._terms import Terms as Terms, combine as combine
from ._dim import compute as compute
from ._cases import (
    choose as choose,
    choose_between_branches as choose_between_branches,
    simplest_condition as simplest_condition,
    simplest_dim as simplest_dim,
    with_safe_divisors as with_safe_divisors,
    solved as solved,
)
from ._code import CodeWriter as CodeWriter
from ._equality import call_rule as call_rule
from ._examples import example as example
# isort: on

__all__ = [
    "Condition",
    "Dim",
    "at_least",
    "broadcast",
    "dim",
    "divisible",
    "equal",
    "interval",
    "maximum",
    "minimum",
    "prove",
    "symbol",
]
