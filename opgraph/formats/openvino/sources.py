"""What a graph remembers of the IR that it came from. XML is kept as bytes, which are immutable and pickle."""

from collections.abc import Sequence
from typing import NamedTuple

from defusedxml import ElementTree

from opgraph.ops import Opaque
from opgraph.types import Tensor


class NetSource(NamedTuple):
    extras: tuple[bytes, ...]  # `rt_info`, and version 10's `meta_data`
    results: dict[str, tuple[str, bytes]]  # for each output, its Result layer's name and `rt_info`

    def origin(self) -> tuple[str, str]:
        versions = (ElementTree.fromstring(extra).find("Runtime_version") for extra in self.extras)
        version = next((found.get("value", "") for found in versions if found is not None), "")
        return "OpenVINO IR", f"OpenVINO {version.partition('-')[0]}" if version else ""


class PortSource(NamedTuple):
    names: tuple[str, ...]
    rt_info: bytes


class LayerSource(NamedTuple):
    rt_info: bytes


class UnknownLayer(NamedTuple):
    """The whole layer, with the constants of any body in it."""

    xml: bytes
    tensors: tuple[Tensor, ...]

    def attributes(self, graphs: Sequence[object]) -> dict[str, str]:
        """The layer's `data`. IR does not say what types they have, so they stay text."""
        data = ElementTree.fromstring(self.xml).find("data")
        return {} if data is None else dict(data.attrib)


class StateLayer(Opaque):
    """A layer that reads or writes a variable, or holds one that does. It stays although no output needs it."""

    has_effects = True
