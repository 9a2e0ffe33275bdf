"""The kinds of model. Each has a `kind`, `settings`, `arrays`, a `summary`, `validate` and `from_arrays`."""

from typing import get_args

from jaxhmm.models.arhmm import ARHMM
from jaxhmm.models.logmax import LogMaxHMM

Model = ARHMM | LogMaxHMM
KINDS = {kind.kind: kind for kind in get_args(Model)}


def validate(model: Model) -> None:
    """Refuse what is not a model, or is one with wrong shapes or values."""
    if not isinstance(model, Model):
        raise TypeError(f"expected a model, not {type(model).__name__}; jaxhmm.load opens one by name or path")
    model.validate()
