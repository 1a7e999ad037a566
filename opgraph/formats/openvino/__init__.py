"""OpenVINO IR, versions 10 and 11. It is reached through `load` and `save`."""

__all__: list[str] = []
