"""What a graph remembers of the IR that it came from. XML is kept as bytes, which are immutable and pickle."""

from typing import NamedTuple

from ...types import Tensor


class NetSource(NamedTuple):
    extras: tuple[bytes, ...]  # `rt_info`, and version 10's `meta_data`
    results: dict[str, tuple[str, bytes]]  # for each output, its Result layer's name and `rt_info`


class PortSource(NamedTuple):
    names: tuple[str, ...]
    rt_info: bytes


class LayerSource(NamedTuple):
    rt_info: bytes


class UnknownLayer(NamedTuple):
    """The whole layer, with the constants of any body in it."""

    xml: bytes
    tensors: tuple[Tensor, ...]
