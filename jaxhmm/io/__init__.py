"""Audio files and model files."""

from jaxhmm.lazy import submodules

__getattr__ = submodules(__name__)
