"""Lists the Python names that a release offered, one JSON line each.

    python tests/released/list_python_names.py CHECKOUT > tests/released/python_names.jsonl

CHECKOUT is the release's source, and this Python needs that release's dependencies. Offered are
each package's `__all__` or explicit re-exports, the public names of the exporters' shared modules,
and the public names that the tests and benchmarks use.
"""

import ast
import dataclasses
import enum
import inspect
import json
import sys
import textwrap
from contextlib import suppress
from importlib import import_module
from pathlib import Path

PACKAGES = {"agentlogd": "daemon", "agentlogd_exporters": "exporters"}
# Callers use these through syntax, such as `with` and `for`.
SYNTAX_METHODS = {
    f"__{name}__" for name in ("call", "contains", "enter", "exit", "getitem", "iter", "len")
}


def is_ours(module_name):
    return (module_name or "").partition(".")[0] in PACKAGES


def is_public(name):
    return not name.startswith("_") or name == "__version__"


def load(module, name):
    """What `from module import name` gives."""
    return getattr(__import__(module, fromlist=[name]), name)


def describe(value):
    """What a caller can rely on: the parameters of a function or class, and a class's members."""
    if inspect.ismodule(value) or not is_ours(getattr(value, "__module__", None)):
        return {}
    if inspect.isclass(value):
        members = {name: describe_member(value, name) for name in sorted(member_names(value))}
        return describe_call(value) | {"members": members}
    return describe_call(value) if inspect.isroutine(value) else {}


def describe_member(cls, name):
    member = getattr(cls, name, None)
    if not inspect.isroutine(member) or not callable(member) or name in field_names(cls):
        return {}
    # A bound method has lost its `cls` already, and a static one has no `self`.
    has_self = inspect.isfunction(inspect.getattr_static(cls, name, None))
    return describe_call(member, has_self)


def describe_call(function, has_self=False):
    """Parameters as in a `def`, with a bare `=` for any default: `path, /, mode=, *, strict=`."""
    if isinstance(function, enum.EnumType):
        return {}  # Its signature is Python's own, and differs between versions.
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:
        return {}  # An exception with no `__init__` of its own.
    bare = [
        parameter.replace(
            annotation=parameter.empty,
            default=parameter.empty if parameter.default is parameter.empty else ...,
        )
        for parameter in parameters[has_self:]
    ]
    return {"parameters": str(inspect.Signature(bare))[1:-1].replace("=Ellipsis", "=")}


def field_names(cls):
    fields = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
    return {field.name for field in fields}


def member_names(cls):
    names = field_names(cls) | set(getattr(cls, "__members__", ()))
    for base in cls.__mro__:
        if is_ours(base.__module__):
            names |= {*vars(base), *inspect.get_annotations(base), *assigned_to_self(base)}
    return {name for name in names if is_public(name) or name in SYNTAX_METHODS}


def assigned_to_self(cls):
    for method in filter(inspect.isfunction, vars(cls).values()):
        with suppress(OSError):  # A generated method has no source.
            for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(method)))):
                match node:
                    case ast.Attribute(ast.Name("self"), name, ast.Store()):
                        yield name


def exported_by_package(module, tree):
    yield from getattr(import_module(module), "__all__", ())
    for node in ast.walk(tree):
        if isinstance(node, ast.alias) and node.name == node.asname:
            yield node.name


def defined_in_module(tree):
    for node in tree.body:
        match node:
            case ast.FunctionDef(name) | ast.ClassDef(name):
                yield name
            case ast.Assign([ast.Name(name)]) | ast.AnnAssign(ast.Name(name)):
                yield name


def scripts_in(tree):
    """A file, and the scripts that it holds as strings for a child process."""
    yield tree
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and "from agentlogd" in str(node.value):
            with suppress(SyntaxError):  # A piece of a script is not one.
                yield ast.parse(textwrap.dedent(node.value))


def used_by_script(tree):
    """Each `(module, name)` that is imported, reached as `module.name`, or patched."""
    modules = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            for alias in filter(lambda alias: is_ours(alias.name), node.names):
                name = alias.name if alias.asname else alias.name.partition(".")[0]
                modules[alias.asname or name] = name
        elif isinstance(node, ast.ImportFrom) and is_ours(node.module):
            for alias in node.names:
                yield node.module, alias.name
                if inspect.ismodule(value := load(node.module, alias.name)):
                    modules[alias.asname or alias.name] = value.__name__
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(ast.Name(owner), name) | ast.Call(
                ast.Attribute(attr="setattr"), [ast.Name(owner), ast.Constant(name), *_]
            ) if is_ours(modules.get(owner)):
                # A local variable can have the name of a module.
                if hasattr(import_module(modules[owner]), name):
                    yield modules[owner], name


def offered(checkout):
    for package, folder in PACKAGES.items():
        for path in (checkout / folder / package).rglob("*.py"):
            parts = path.relative_to(checkout / folder).with_suffix("").parts
            module, tree = ".".join(parts).removesuffix(".__init__"), ast.parse(path.read_bytes())
            if path.stem == "__init__":
                yield from ((module, name) for name in exported_by_package(module, tree))
            if path.parent.name == "agentlogd_exporters":
                yield from ((module, name) for name in defined_in_module(tree))
    for folder in ("tests", "benchmarks"):
        for path in (checkout / folder).rglob("*.py"):
            for script in scripts_in(ast.parse(path.read_bytes())):
                yield from used_by_script(script)


def main(checkout):
    sys.dont_write_bytecode = True
    sys.path[:0] = [str(checkout / folder) for folder in PACKAGES.values()]
    for package in PACKAGES:
        if not Path(import_module(package).__file__).is_relative_to(checkout):
            sys.exit(f"{checkout} does not hold {package}. Name a checkout of a release.")
    for module, name in sorted(set(offered(checkout))):
        if is_public(name):
            print(json.dumps({"module": module, "name": name} | describe(load(module, name))))


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]).resolve())
