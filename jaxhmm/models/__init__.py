"""Parameter pytrees and the scores that they give to frames."""

from jaxhmm.lazy import submodules

__getattr__ = submodules(__name__)
