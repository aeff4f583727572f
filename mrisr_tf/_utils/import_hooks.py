"""Running code once another package is imported, without importing it."""

import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType, SimpleNamespace
from typing import Any


def call_after_import(package: str, callback: Callable[[], None]) -> None:
    """Call `callback` now if `package` is imported, else as soon as its import ends.

    wrapt has such a hook too, but importing it would slow the start of every command.
    """

    def find_spec(name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        spec: Any = PathFinder.find_spec(name, path) if name == package else None
        if spec:
            execute_module = spec.loader.exec_module

            def execute_and_call(module: ModuleType) -> None:
                execute_module(module)
                callback()

            spec.loader.exec_module = execute_and_call
        return spec

    if package in sys.modules:
        callback()
    else:
        sys.meta_path.insert(0, SimpleNamespace(find_spec=find_spec))
