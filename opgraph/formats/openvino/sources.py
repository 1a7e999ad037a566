"""What a graph remembers of the OpenVINO IR file that it was read from, so that saving it as IR loses nothing.

Graphs, nodes and values each have a `source` field for what only their file format understands. The importer stores
these records there, and the exporter writes their contents back. Most hold `<rt_info>` ("runtime info"), the element in
which IR keeps free-form metadata. XML is kept as bytes, which are immutable and can be pickled; empty bytes mean
"absent".
"""

from collections.abc import Sequence
from typing import NamedTuple
from xml.etree.ElementTree import Element

from defusedxml import ElementTree

from opgraph.ops import Opaque
from opgraph.types import Tensor

USER_DATA_TAG = "user_data"


class NetSource(NamedTuple):
    """A graph's `source`: what is kept of the file's root element `<net>`.

    Attributes:
        extra_elements: The children of `<net>` other than layers and edges: `rt_info`, and version 10's `meta_data`.
        result_layers: For each output name, the name and `rt_info` of the Result layer that marked it as an output.
    """

    extra_elements: tuple[bytes, ...]
    result_layers: dict[str, tuple[str, bytes]]

    def origin(self) -> tuple[str, str]:
        """Return the name of the format and of the program that wrote the file. The latter is empty if unknown."""
        version = ""
        for xml in self.extra_elements:
            entry = ElementTree.fromstring(xml).find("Runtime_version")
            if entry is not None:
                version = entry.get("value", "")
                break
        # The release number is followed by a dash and the details of the build.
        producer = f"OpenVINO {version.partition('-')[0]}" if version else ""
        return "OpenVINO IR", producer


class PortSource(NamedTuple):
    """A value's `source`: what is kept of the output port of the layer that produced it.

    Attributes:
        names: All the tensor names of the port. If there are none, the value's name was made up from the layer's.
        rt_info: The port's metadata.
    """

    names: tuple[str, ...]
    rt_info: bytes


class LayerSource(NamedTuple):
    """A node's `source`: what is kept of its layer. Its presence tells the exporter that the node was read from IR.

    Attributes:
        rt_info: The layer's metadata: OpenVINO's own attributes, and the entries that are the node's metadata.
    """

    rt_info: bytes

    def metadata(self) -> dict[str, str]:
        """Return the node's metadata."""
        if USER_DATA_TAG.encode() not in self.rt_info:
            return {}
        entries = user_data_entries(ElementTree.fromstring(self.rt_info))
        return {entry.attrib["name"]: entry.attrib["value"] for entry in entries}


def user_data_entries(rt_info: Element) -> list[Element]:
    """Return the entries of a layer's `<rt_info>` in which OpenVINO keeps a user's text under a name."""
    return rt_info.findall(f"{USER_DATA_TAG}[@name][@value]")


class UnknownLayer(NamedTuple):
    """The payload of the `Opaque` op that stands for a layer which could not be translated.

    Attributes:
        xml: The whole `<layer>` element, including any subgraphs.
        tensors: The bytes from the .bin file for each element that `constant_data_elements` finds in the layer.
    """

    xml: bytes
    tensors: tuple[Tensor, ...]

    def attributes(self, graphs: Sequence[object]) -> dict[str, str]:
        """Return the layer's attributes as text, since IR does not say what types they have.

        `graphs` is ignored. It is for formats whose payloads have subgraphs as attributes; here those stay in `xml`.
        """
        data = ElementTree.fromstring(self.xml).find("data")
        return {} if data is None else dict(data.attrib)


def constant_data_elements(layer: Element) -> list[Element]:
    """Return the `<data>` element of the layer if it is a Const, and of each Const in its subgraphs.

    These are the elements whose `offset` and `size` point into the .bin file.
    """
    elements = [inner.find("data") for inner in layer.iter("layer") if inner.get("type") == "Const"]
    return [data for data in elements if data is not None]


class StateLayer(Opaque):
    """The op for a layer that reads or writes a variable, or that contains such a layer.

    OpenVINO's variables keep their contents from one run to the next, as a decoder's cache does. So this op has a side
    effect, and is not removed as dead code when no output depends on it.
    """

    has_effects = True
