"""OpenVINO's layers as our ops and back, a family in each module."""

from . import (
    _attention as _attention,
    _control as _control,
    _conversion as _conversion,
    _elementwise as _elementwise,
    _indexing as _indexing,
    _interpolation as _interpolation,
    _norms as _norms,
    _quantisation as _quantisation,
    _recurrent as _recurrent,
    _resampling as _resampling,
    _selection as _selection,
    _shapes as _shapes,
    _slicing as _slicing,
    _windows as _windows,
)
from ._control import captured_tensor as captured_tensor
from ._exporting import (
    LOWERINGS as LOWERINGS,
    Body as Body,
    Spec as Spec,
    objection_to_new as objection_to_new,
    spec_of as spec_of,
)
from ._importing import (
    Layer as Layer,
    Made as Made,
    UnsupportedError as UnsupportedError,
    attribute as attribute,
    importer_of,
    layers_read as layers_read,
    make as make,
)
from ._integers import read_integer_layer


def import_layer(layer: Layer) -> Made:
    """The layer as our ops, or an `UnsupportedError`."""
    name, importer = importer_of(layer)
    layer = layer._replace(type=name)
    takes_integers = layer.ports and layer.ports[0].dtype.is_integer
    return read_integer_layer(layer, importer) if takes_integers else importer(layer)
