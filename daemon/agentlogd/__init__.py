"""Every tool call of your coding agents, exactly once, in plain JSONL.

Programs use `agentlogd.api`. The names that the first release offered are in `agentlogd.moved`,
which is imported only when a name is not found.
"""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec

__version__ = "0.1.0"


def keep_moved_names(module: str) -> None:
    """Let a module go on offering the released names that have left it."""

    def find(name: str) -> object:
        if name.startswith("__"):
            raise AttributeError(name)
        return import_module("agentlogd.moved").find_name(module, name)

    vars(sys.modules[module])["__getattr__"] = find


def import_on_first_use(package: str, modules: dict[str, str]) -> None:
    """Let a package offer names, each with the module below it that has it."""

    def find(name: str) -> object:
        if name not in modules:
            return import_module("agentlogd.moved").find_name(package, name)
        return getattr(import_module(f"{package}.{modules[name]}"), name)

    vars(sys.modules[package])["__getattr__"] = find


class _MovedModules:
    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        is_ours = name.startswith("agentlogd.")
        return import_module("agentlogd.moved").find_module(name) if is_ours else None


sys.meta_path.append(_MovedModules())
