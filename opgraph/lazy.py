"""Lets a package list its public names without importing the modules that define them.

Importing any module of a package runs the package's `__init__.py` first. If that imported every public name, a command
that needs one small module would wait for all the others.
"""

import importlib
import sys
from collections.abc import Callable, Mapping, Sequence


def import_on_first_use(package: str, names_by_module: Mapping[str, Sequence[str]]) -> Callable[[str], object]:
    """Return a `__getattr__` for a package, which imports each of its names when that is first used.

    Args:
        package: The full name of the package.
        names_by_module: The names that each module defines. A module is named relative to the package, and is itself
            an attribute of the package too.
    """

    def find(name: str) -> object:
        for module_name, names in names_by_module.items():
            if name == module_name or name in names:
                module = importlib.import_module(f"{package}.{module_name}")
                value = module if name == module_name else getattr(module, name)
                return vars(sys.modules[package]).setdefault(name, value)
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return find


def list_public_names(package: str) -> Callable[[], list[str]]:
    """Return a `__dir__` for a package, which lists its public names whether or not they have been imported yet."""
    members = vars(sys.modules[package])
    return lambda: [*members["__all__"], *(name for name in members if name.startswith("__"))]
