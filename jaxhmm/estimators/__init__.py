"""Estimators of clean speech, one a file, and the pipeline that runs them."""

from jaxhmm.lazy import submodules

__getattr__ = submodules(__name__)
