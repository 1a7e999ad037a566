"""Converts a float32 model to float16, and keeps in float32 what float16 would break.

The conversion makes one choice for each node: it runs in float16, or it stays as it is. A Cast goes wherever the two
kinds meet. So a tensor stays in float32 all the way only if its producer and its users all stay.

- `choices` holds the nodes that stay, each with its cause.
- `forms` finds the nodes that have no float16 form, and `islands` those that are not worth their casts.
- `assignment` works out the type of each tensor from the choices. `retyping` then builds the converted model, with the
  constants that `weights` rounds.
- `reasoning` finds the nodes that must stay at some accepted size, without running the model. It rests on the
  magnitudes that `estimation` gives each tensor (see `estimates` and `estimate_rules`), on `rounding`, and on
  `dataflow`, which follows values across the borders of subgraphs.
- `measuring` runs the model to find what overflows, underflows or cancels, and `search` finds the nodes that are to
  blame if the outputs are still too far off (see `blame` and `trials`). `cases` chooses the inputs for these `runs`.
- `driver` runs these stages, `requests` checks its arguments, and `report`, `shares` and `notes` describe the result.
"""

from opgraph.precision.choices import Cause
from opgraph.precision.driver import to_float16
from opgraph.precision.report import Float16Report, KeptNode
from opgraph.precision.shares import Share

__all__ = ["Cause", "Float16Report", "KeptNode", "Share", "to_float16"]
