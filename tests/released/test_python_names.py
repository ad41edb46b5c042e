"""A program written against the release still imports its names, and its calls still bind.

`python_names.jsonl` is what `list_python_names.py` found in the release. A name may move, and warn
when it is used, but no line of that file is ever taken out or edited.
"""

import inspect
import json
from pathlib import Path

import pytest

from tests.released.list_python_names import describe_call, describe_member, load, member_names

LINES = Path(__file__).with_name("python_names.jsonl").read_text().splitlines()
OFFERED = [json.loads(line) for line in LINES]
assert OFFERED, "python_names.jsonl is empty"

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


def signature_of(parameters):
    return inspect.signature(eval(f"lambda {parameters.replace('=', '=None')}: None"))


def still_binds(old_parameters, new_parameters):
    """Whether each call that the old parameters took gives every value to the same name."""
    old = signature_of(old_parameters).parameters.values()
    new = signature_of(new_parameters).parameters
    for position, was in enumerate(old):
        if was.kind in (was.VAR_POSITIONAL, was.VAR_KEYWORD):
            now = next((now for now in new.values() if now.kind == was.kind), None)
        else:
            now = new.get(was.name)
        if now is None or now.kind not in (was.kind, now.POSITIONAL_OR_KEYWORD):
            return False
        if was.kind <= was.VAR_POSITIONAL and list(new).index(now.name) != position:
            return False
    required = {was.name for was in old if is_required(was)}
    return all(now.name in required for now in new.values() if is_required(now))


def is_required(parameter):
    takes_the_rest = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    return parameter.default is parameter.empty and not takes_the_rest


def broken_call(name, old, new):
    if "parameters" not in old:
        return
    if "parameters" not in new:
        yield f"{name} can no longer be called"
    elif not still_binds(old["parameters"], new["parameters"]):
        yield f"{name}({old['parameters']}) has become {name}({new['parameters']})"


def breaks(old):
    name = old["name"]
    try:
        value = load(old["module"], name)
    except (ImportError, AttributeError) as error:
        yield f"{name} cannot be imported: {error}"
        return
    yield from broken_call(name, old, describe_call(value) if callable(value) else {})
    if "members" not in old:
        return
    if not inspect.isclass(value):
        yield f"{name} is no longer a class"
        return
    present = member_names(value) | set(dir(value))
    for member, was in old["members"].items():
        if member in present:
            yield from broken_call(f"{name}.{member}", was, describe_member(value, member))
        else:
            yield f"{name}.{member} is gone"


@pytest.mark.parametrize("module", sorted({old["module"] for old in OFFERED}))
def test_a_module_offers_what_it_did(module):
    found = [problem for old in OFFERED if old["module"] == module for problem in breaks(old)]
    assert not found, "\n".join(found)


@pytest.mark.parametrize(
    ("old", "new", "binds"),
    [
        ("a, b=", "a, b=, c=, *, d=", True),
        ("a, b", "a, b=", True),
        ("a, *, b, c=", "a, c=, b=", True),
        ("*words, **options", "*rest, more=, **keys", True),
        ("a, b", "b, a", False),
        ("a, b", "a, c", False),
        ("a, b=", "a", False),
        ("a, b=", "a, b", False),
        ("a, b=", "a, c=, b=", False),
        ("a, b=", "a, *, b=", False),
        ("a", "a, /", False),
        ("a", "a, *, b", False),
        ("a", "*args, **kwargs", False),
        ("*words", "first=, *words", False),
        ("a, **options", "a", False),
    ],
)
def test_which_changes_of_parameters_count_as_a_break(old, new, binds):
    assert still_binds(old, new) == binds
