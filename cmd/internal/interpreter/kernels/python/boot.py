"""Makes the kernel's modules importable from the variables that hold them, and starts it."""

import sys

# Until the kernel has loaded, so that a json.py of the user's cannot break it.
sys.path[:] = filter(None, sys.path)

import importlib.machinery
import os
import types
from typing import Optional

PREFIX = "JAIL_SOURCE_"


class Sources:
    def __init__(self) -> None:
        self.texts = {name[len(PREFIX) :]: os.environ.pop(name) for name in list(os.environ) if name.startswith(PREFIX)}

    def find_spec(self, name: str, *_: object) -> Optional[importlib.machinery.ModuleSpec]:
        return importlib.machinery.ModuleSpec(name, self) if name in self.texts else None  # type: ignore[arg-type]

    def create_module(self, _: object) -> None:
        return None

    def exec_module(self, module: types.ModuleType) -> None:
        exec(compile(self.texts[module.__name__], f"<{module.__name__}>", "exec"), vars(module))


sys.meta_path.insert(0, Sources())

import jail_kernel

jail_kernel.serve()
