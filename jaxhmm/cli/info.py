"""`jaxhmm info`."""

from typing import TYPE_CHECKING, Annotated

import typer

from jaxhmm.cli.terminal import say

if TYPE_CHECKING:
    from jaxhmm.models.validation import Model


def _describe(model: "Model") -> dict[str, object]:
    import jax

    from jaxhmm.models.logmax import LogMaxHMM

    if isinstance(model, LogMaxHMM):
        details: dict[str, object] = {
            "kind": "log-max HMM",
            "passes": ", then ".join(f"{regions} x {count} states" for regions, count in model.passes),
        }
    else:
        details = {
            "kind": "gain-normalised AR-HMM" if model.gain_normalised else "AR-HMM",
            "size": f"{model.num_states} states x {model.num_mixtures} mixtures, order {model.order}",
            "codewords": 0 if model.codebook is None else len(model.codebook),
        }
    return details | {"framing": model.framing, "parameters": sum(leaf.size for leaf in jax.tree.leaves(model))}


def info(models: Annotated[list[str] | None, typer.Argument(help="Model files or bundled names.")] = None) -> None:
    """Describe models; with none given, this installation and its bundled ones."""
    from importlib.metadata import version

    import jax

    from jaxhmm.io.models import BUNDLED, read_model_file

    if not models:
        say(f"jaxhmm {version('jaxhmm')}, JAX {jax.__version__} on {jax.devices()[0].device_kind}")
    for name in models or BUNDLED:
        model, provenance = read_model_file(name)
        say(name)
        for key, value in [*_describe(model).items(), *provenance.items()]:
            say(f"  {key}: {value}")
