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
    import_on_first_use(module, {})


def import_on_first_use(package: str, modules: dict[str, str]) -> None:
    """Let a package offer these names, each from a module below it, and those that have left it."""

    def find(name: str) -> object:
        if name in modules:
            return getattr(import_module(f"{package}.{modules[name]}"), name)
        if name.startswith("__"):
            raise AttributeError(name)
        return import_module("agentlogd.moved").find_name(package, name)

    vars(sys.modules[package])["__getattr__"] = find


class _MovedModules:
    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        is_ours = name.startswith("agentlogd.")
        return import_module("agentlogd.moved").find_module(name) if is_ours else None


sys.meta_path.append(_MovedModules())
