"""Finds and replaces fields in serialized protobuf messages, without parsing them.

A message is a series of fields. Each begins with a *tag*, a variable-length integer ("varint") that holds the field's
number and its wire type. A string, a nested message or a packed list goes on with its length, and then its *payload*.
So a payload of any size can be skipped unread. See https://protobuf.dev/programming-guides/encoding/.
"""

from collections.abc import Iterable
from typing import NamedTuple, Protocol, TypeVar

from opgraph.formats.model_file import ByteSource

MAX_MESSAGE_BYTES = 2**31 - 1

_VARINT, _FIXED_64, _LENGTH_DELIMITED, _START_GROUP, _END_GROUP, _FIXED_32 = range(6)
_MAX_VARINT_BYTES = 10
_MAX_HEADER_BYTES = 2 * _MAX_VARINT_BYTES  # A tag, and a length or a number.
_WINDOW_BYTES = 1 << 14  # A message is read in parts of this size.


class WireError(Exception):
    """The bytes are not a protobuf message."""


class Field(NamedTuple):
    """The position of a length-delimited field."""

    number: int
    tag_start: int
    start: int
    """Where the payload begins."""
    stop: int
    """Where the payload, and with it the field, ends."""


class Payload(Protocol):
    """Data that stands in a message in place of its bytes, which are produced only when the message is written."""

    @property
    def size(self) -> int:
        """The number of bytes."""

    def chunks(self) -> Iterable[bytes | memoryview]:
        """Return the bytes, in any number of parts."""


_Part = TypeVar("_Part", bound=bytes | Payload)


def find_fields(source: ByteSource, start: int, stop: int, min_length: int, max_fields: int) -> list[Field]:
    """Return the length-delimited fields of a message that have payloads of at least `min_length` bytes.

    Args:
        source: The file or the bytes that hold the message.
        start: Where the message begins.
        stop: Where it ends.
        min_length: The size of the smallest payload of interest.
        max_fields: The search gives up, and returns nothing, if the message has more fields than this.

    Raises:
        WireError: The message is malformed or truncated. Only the outline of its own fields is checked.
    """
    fields = []
    window, window_start, last_safe_index = b"", start, -1
    position, group_depth = start, 0
    try:
        for _ in range(max_fields + 1):
            if position >= stop:
                break
            index = position - window_start
            if index > last_safe_index:
                window = source.read(position, min(position + _WINDOW_BYTES, stop))
                window_start, index, last_safe_index = position, 0, _WINDOW_BYTES - _MAX_HEADER_BYTES
            tag = window[index]
            tag, index = (tag, index + 1) if tag < 0x80 else _read_varint(window, index)
            wire_type = tag & 7
            if wire_type == _LENGTH_DELIMITED:
                length = window[index]
                length, index = (length, index + 1) if length < 0x80 else _read_varint(window, index)
                if length >= min_length and not group_depth:  # The fields in a group are not the message's own.
                    fields.append(Field(tag >> 3, position, window_start + index, window_start + index + length))
                index += length
            elif wire_type == _VARINT and tag:
                _, index = _read_varint(window, index)
            elif wire_type in (_FIXED_32, _FIXED_64):
                index += 4 if wire_type == _FIXED_32 else 8
            elif wire_type == _START_GROUP:
                group_depth += 1
            elif wire_type == _END_GROUP and group_depth:
                group_depth -= 1
            else:
                raise WireError(f"no field begins at byte {position}")
            position = window_start + index
        else:
            return []
    except IndexError:
        raise WireError(f"the field at byte {position} is incomplete") from None
    if position > stop:
        raise WireError(f"a field needs {position - stop} more bytes than there are")
    if group_depth:
        raise WireError("a group of fields has no end")
    return fields


def _read_varint(data: bytes, index: int) -> tuple[int, int]:
    """Return the varint at an index, and the index after it. Each byte holds 7 bits, and says if another follows."""
    value = 0
    for shift in range(0, 7 * _MAX_VARINT_BYTES, 7):
        byte = data[index]
        index += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, index
    raise WireError("a number is too long")


def field_header(number: int, length: int) -> bytes:
    """Return the tag and the length with which a length-delimited field begins."""
    header = bytearray()
    for value in number << 3 | _LENGTH_DELIMITED, length:
        while value >= 0x80:
            header.append(value & 0x7F | 0x80)
            value >>= 7
        header.append(value)
    return bytes(header)


def replace_payloads(
    source: ByteSource, start: int, stop: int, replacements: Iterable[tuple[Field, list[bytes | _Part]]]
) -> list[bytes | _Part]:
    """Return the parts of a message in which some fields, which are given in their order, have new payloads."""
    parts: list[bytes | _Part] = []
    for field, payload in replacements:
        parts += [source.read(start, field.tag_start), field_header(field.number, total_size(payload)), *payload]
        start = field.stop
    parts.append(source.read(start, stop))
    return parts


def total_size(parts: Iterable[bytes | Payload]) -> int:
    """Return the number of bytes in the parts of a message."""
    return sum(len(part) if isinstance(part, bytes) else part.size for part in parts)
