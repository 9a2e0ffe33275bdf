"""The log-max estimator, which tracks the noise and the speaker's level as it goes."""

from jaxhmm.lazy import submodules

__getattr__ = submodules(__name__)
