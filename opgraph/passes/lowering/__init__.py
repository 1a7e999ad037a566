"""The legaliser, which fits a graph to a format, and the lowerings that it may use for any format."""

from . import (
    _activations as _activations,
    _arithmetic as _arithmetic,
    _attention as _attention,
    _control as _control,
    _indexing as _indexing,
    _pooling as _pooling,
    _products as _products,
    _random as _random,
    _recurrent as _recurrent,
    _reductions as _reductions,
    _resampling as _resampling,
    _sequences as _sequences,
    _shapes as _shapes,
    _slicing as _slicing,
)
from ._arithmetic import clip_to_bounds_of_its_type as clip_to_bounds_of_its_type
from ._blocked import BlockedError as BlockedError
from ._indexing import from_the_front as from_the_front
from ._inlining import without_calls as without_calls
from ._legaliser import (
    Dialect as Dialect,
    Objection as Objection,
    can_legalise as can_legalise,
    decomposed as decomposed,
    legal_value as legal_value,
    legalised as legalised,
)
from ._measures import Measures as Measures
from ._pooling import (
    ceils_agree as ceils_agree,
    dilated_lp_pool as dilated_lp_pool,
    may_overhang as may_overhang,
    overhang_as_pads as overhang_as_pads,
    padded_pool as padded_pool,
)
from ._resampling import (
    ExactDiv as ExactDiv,
    may_keep_size as may_keep_size,
    sampled_along as sampled_along,
    source_positions as source_positions,
)
from ._slicing import pad_by_gathering as pad_by_gathering
from ._table import COMMON as COMMON, Lowerings as Lowerings, Made as Made

__all__: list[str] = []  # it serves the formats, and is not public
