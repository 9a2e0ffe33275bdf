"""Keeps the notebooks small: importing it stores figures as JPEG, and `listen` stores sound as MP3."""

import io
import warnings

import numpy as np
import soundfile
from IPython.display import Audio
from matplotlib import pyplot
from matplotlib_inline.backend_inline import set_matplotlib_formats

warnings.filterwarnings("ignore", "IProgress not found")  # numpyro's progress bars, which the notebooks do not use
pyplot.close(pyplot.figure())  # start the backend first, or it would put its own format back
set_matplotlib_formats("jpeg", pil_kwargs={"quality": 80, "optimize": True})
pyplot.rcParams.update({"figure.figsize": (8, 3), "figure.dpi": 90, "figure.constrained_layout.use": True})


def listen(waveform, rate):
    """Return a player for a waveform, which keeps its level."""
    encoded = io.BytesIO()
    soundfile.write(encoded, np.clip(np.asarray(waveform), -1, 1), rate, format="MP3")
    player = Audio(encoded.getvalue())
    player.mimetype = "audio/mpeg"
    return player
