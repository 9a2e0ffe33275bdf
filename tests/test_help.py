"""`help()` on anything public names each argument and field, and shows an example."""

import inspect
import re

import pytest

import jaxhmm


def is_ours(value):
    """Functions, jitted or not, and classes."""
    return callable(value) and hasattr(value, "__name__") and value.__module__.startswith("jaxhmm")


def public_callables(module):
    """Those in a module's `__all__`, or else all that it defines, and those of the modules that it exports."""
    names = [*jaxhmm.__all__, "train_logmax", "verify"] if module is jaxhmm else getattr(module, "__all__", None)
    if names is None:
        names = [name for name, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__]
    for name in names:
        if not name.startswith("_") and is_ours(value := getattr(module, name)):
            yield f"{module.__name__}.{name}", value


EXPORTED = [getattr(jaxhmm, name) for name in (*jaxhmm.__all__, "plot", "ppl")]
PUBLIC = dict(pair for module in (jaxhmm, *filter(inspect.ismodule, EXPORTED)) for pair in public_callables(module))


def unnamed(function):
    parameters = inspect.signature(function).parameters.values()
    names = [p.name for p in parameters if p.name not in ("self", "cls") and p.kind is not p.VAR_KEYWORD]
    return [name for name in names if not re.search(rf"\b{name}\b", function.__doc__ or "")]


@pytest.mark.parametrize("name", PUBLIC)
def test_help_names_every_argument_and_has_an_example(name):
    value = PUBLIC[name]
    missing = unnamed(value) + ([] if ">>> " in (value.__doc__ or "") else ["an example"])
    if inspect.isclass(value):
        for method, function in vars(value).items():
            if not method.startswith("_") and inspect.isfunction(function) and function.__doc__:
                missing += [f"{method}: {argument}" for argument in unnamed(function)]
    assert not missing, f"{name} lacks {missing}"
