"""One step of k-means for CMAP's codebook, under the Itakura-Saito distance (CMAP paper, section 3.2)."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxhmm.dsp import ar
from jaxhmm.models import assignment
from jaxhmm.models.arhmm import ARHMM, steady
from jaxhmm.models.density import frame_scores
from jaxhmm.numerics import matmul, safe_divide
from jaxhmm.training.batch import Batch
from jaxhmm.training.em import maximise
from jaxhmm.training.recipes import Centroid
from jaxhmm.training.sharding import sum_corpus, sum_rows
from jaxhmm.training.statistics import collect_all


def _row_lpc_vectors(quantiser: ARHMM, row: Batch) -> Float[Array, "codeword lag"]:
    cells = assignment.nearest(quantiser, frame_scores(quantiser, row.frames, row.power, "autocorrelation"), row.mask)
    return matmul(cells.weights[:, 0].T, ar.levinson(ar.autocorrelation(row.power, quantiser.order))[0])


_sum_lpc_vectors = jax.jit(partial(sum_rows, _row_lpc_vectors), static_argnums=2)


def codebook_step(model: ARHMM, batches: Iterable[Batch], centroid: Centroid) -> tuple[ARHMM, Float[Array, ""]]:
    """Improve `model.codebook` on gain-normalised batches, and return the objective of the old one.

    With frames and codewords both at unit gain, the nearest codeword in Itakura-Saito distance is the most
    likely one, and Levinson's recursion on a cell's mean autocorrelation minimises the cell's distance. The
    paper's centroid, the mean LPC vector, does not, and may be unstable.
    """
    assert model.codebook is not None
    quantiser = steady(model.codebook, jnp.ones_like(model.codebook[:, 0]), model.framing)
    statistics = collect_all(quantiser, batches, "vq", "autocorrelation")
    codebook = maximise(quantiser, statistics, "vq").coefficients[0]
    if centroid == "lpc":
        sums = sum_corpus(partial(_sum_lpc_vectors, quantiser), batches)
        codebook = safe_divide(sums, sums[:, :1], codebook)
    return replace(model, codebook=codebook), statistics.log_likelihood
