"""How the results of two runs differ."""

import numpy as np

from tests.fuzzing import runtime


def difference_of(found, expected):
    if isinstance(found, runtime.Failure):
        return str(found)
    for name, theirs in expected.items():
        ours = found[name]
        if isinstance(theirs, list):
            if len(ours) != len(theirs) or difference_of(dict(enumerate(ours)), dict(enumerate(theirs))):
                return f"the sequence {name} differs"
            continue
        if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
            return f"{name} is {ours.dtype}{ours.shape}, not {theirs.dtype}{theirs.shape}"
        if theirs.dtype.kind == "f":
            slack = 2e-2 if theirs.itemsize == 2 else 2e-3
            scale = abs(theirs[np.isfinite(theirs)]).max(initial=1)
            same = np.isclose(ours, theirs, slack, slack * scale, equal_nan=True)
        else:
            same = np.asarray(ours == theirs)
        if not same.all():
            return f"{name} has {ours[~same][:4]}, not {theirs[~same][:4]}"
    return ""
