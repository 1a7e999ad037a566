"""OpenVINO's layers as our ops and back, a family in each module."""

from opgraph.formats.openvino.layers import (
    attention as attention,
    casts as casts,
    control_flow as control_flow,
    elementwise as elementwise,
    indexing as indexing,
    interpolation as interpolation,
    normalization as normalization,
    pooling as pooling,
    quantization as quantization,
    recurrent as recurrent,
    resampling as resampling,
    selection as selection,
    shapes as shapes,
    slicing as slicing,
)
from opgraph.formats.openvino.layers.import_support import (
    Layer as Layer,
    Made as Made,
    UnsupportedError as UnsupportedError,
    attribute as attribute,
    importer_of,
    make as make,
    supported_layer_types as supported_layer_types,
)
from opgraph.formats.openvino.layers.integers import read_integer_layer


def import_layer(layer: Layer) -> Made:
    """The layer as our ops, or an `UnsupportedError`."""
    name, importer = importer_of(layer)
    layer = layer._replace(type=name)
    takes_integers = layer.ports and layer.ports[0].dtype.is_integer
    return read_integer_layer(layer, importer) if takes_integers else importer(layer)
