"""The NumPy-facing layer: any rate, channels, scale and length, in constant memory."""

from jaxhmm.lazy import submodules

__getattr__ = submodules(__name__)
