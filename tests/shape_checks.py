"""The type checker that jaxtyping's import hook applies to every function of jaxhmm in the tests.

It checks the shapes and dtypes of arguments and results, and of their fields. A general checker such as beartype would
refuse NumPy arrays, which JAX accepts, and would raise before jaxhmm could give its own message for bad input.
"""

import dataclasses
import functools
import inspect
import types
import typing
import warnings

from jaxtyping import AbstractArray, jaxtyped


@functools.cache
def _array_types(annotation, stacked):
    """The array types that an annotation allows, for arrays of any library."""
    if isinstance(annotation, type) and issubclass(annotation, AbstractArray):
        leading = "*stack " if stacked and annotation.index_variadic is None else ""
        return (annotation.dtype[typing.Any, leading + annotation.dim_str],)
    if typing.get_origin(annotation) in (typing.Union, types.UnionType):
        return tuple(allowed for option in typing.get_args(annotation) for allowed in _array_types(option, stacked))
    return ()


@functools.cache
def _fields(kind):
    if not kind.__module__.startswith("jaxhmm"):
        return {}
    if dataclasses.is_dataclass(kind):
        return {field.name: field.type for field in dataclasses.fields(kind)}
    return kind.__annotations__ if issubclass(kind, tuple) else {}


def check_value(name, value, annotation, stacked=False):
    if hasattr(value, "shape") and hasattr(value, "dtype"):
        allowed = _array_types(annotation, stacked)
        if allowed and not isinstance(value, allowed):
            message = f"{name} is {value.dtype}{list(value.shape)}, which does not fit {allowed[0].__name__} here"
            warnings.warn(f"false annotation: {message}", stacklevel=1)
    elif fields := _fields(type(value)):
        # Each record binds its own names. All its fields may have the same leading axes, as for `vmap` and `scan`.
        with jaxtyped("context"):
            for field, kind in fields.items():
                check_value(f"{type(value).__name__}.{field}", getattr(value, field, None), kind, stacked=True)
    elif typing.get_origin(annotation) is tuple and isinstance(value, tuple):
        kinds = typing.get_args(annotation)
        for item, kind in zip(value, kinds[:1] * len(value) if ... in kinds else kinds, strict=False):
            check_value(name, item, kind)


def checker(function):
    """jaxtyping passes two stand-ins for each function. Check in the one that runs after the call has succeeded."""
    signature = inspect.signature(function)
    if signature.return_annotation is typing.Any or function.__name__ == "__init__":
        return function  # JAX also builds dataclasses of placeholders, and of arrays with a mapped axis

    def checked(*arguments, **keywords):
        for name, value in signature.bind(*arguments, **keywords).arguments.items():
            check_value(f"{function.__qualname__}: {name}", value, signature.parameters[name].annotation)
        result = function(*arguments, **keywords)
        check_value(f"the result of {function.__qualname__}", result, signature.return_annotation)
        return result

    return checked
