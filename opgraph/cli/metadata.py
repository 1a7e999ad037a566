"""Shows a model's metadata, and says when the sizes of a report were taken from it."""

from collections.abc import Mapping

from opgraph.analysis import ValidSizes
from opgraph.analysis.sizes.valid import sizes_from_metadata
from opgraph.cli.output import SCREEN_WIDTH, clip_line
from opgraph.graph.printer import shorten_name
from opgraph.wording import format_sizes

_KEY_WIDTH = 32


def metadata_lines(metadata: Mapping[str, str], valid: ValidSizes, indent: str, max_lines: int) -> list[str]:
    """Return a line for each entry, cut to the screen's width. An entry that gives input sizes is never left out."""
    keys = list(metadata)
    if len(keys) > max_lines:
        stated = sizes_from_metadata(valid)
        keys = sorted(keys, key=lambda key: stated is None or key != stated.key)[: max_lines - 1]
    titles = [shorten_name(key, _KEY_WIDTH) for key in keys]
    width = max(map(len, titles), default=0)
    # A value may be megabytes long, such as a vocabulary, so it is cut before it is escaped.
    lines = [clip_line(f"{indent}{title:<{width}}  {metadata[key][:SCREEN_WIDTH]}") for title, key in zip(titles, keys)]
    if len(keys) < len(metadata):
        lines.append(f"{indent}... and {len(metadata) - len(keys)} more; --json has all")
    return lines


def origin_of_sizes(valid: ValidSizes, sizes: Mapping[str, int]) -> list[str]:
    """Return a line that says what the metadata has to do with these typical sizes, or none if it has nothing."""
    stated = sizes_from_metadata(valid)
    if stated is None or not stated.sizes.keys() <= sizes.keys():
        return []
    source = f"{stated.key!r} in the model's metadata"
    if stated.sizes.items() <= sizes.items():
        return [f"{format_sizes(stated.sizes)} {'are' if len(stated.sizes) > 1 else 'is'} from {source}."]
    if valid.accepts({**stated.sizes}) is False:
        return [f"{source} suggests {format_sizes(stated.sizes)}, but that breaks the model's size rules."]
    return []
