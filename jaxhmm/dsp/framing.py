"""How a waveform is cut into frames."""

from dataclasses import dataclass, replace
from typing import Literal, get_args

import jax
import numpy as np
from jaxtyping import Float

from jaxhmm.limits import MAX_FRAME_LENGTH

Window = Literal["hann", "rectangular", "sqrt-hann"]


@jax.tree_util.register_static
@dataclass(frozen=True)
class Framing:
    """Frames of `length` samples at `rate` Hz: side by side in training, half overlapped in enhancement.

    Attributes:
        rate: The sampling rate in Hz.
        length: The samples in a frame, K.
        window: The taper: "hann", "sqrt-hann" or "rectangular".

    >>> framing = Framing(rate=8000, length=128)
    >>> framing.hop, framing.num_bins
    (64, 129)
    """

    rate: int
    length: int
    window: Window = "hann"

    def __post_init__(self) -> None:
        for name, value in (("rate", self.rate), ("length", self.length)):
            if not isinstance(value, int | np.integer) or value < 1:
                raise ValueError(f"a framing's {name} must be a positive integer, not {value!r}")
            object.__setattr__(self, name, int(value))
        if not 2 <= self.length <= MAX_FRAME_LENGTH:
            raise ValueError(f"frames must have 2 to {MAX_FRAME_LENGTH} samples, not {self.length}")
        if self.window not in get_args(Window):
            raise ValueError(f"window must be one of {', '.join(get_args(Window))}, not {self.window!r}")

    def __str__(self) -> str:
        return f"{self.rate} Hz, {self.window} frames of {self.length} samples"

    @property
    def hop(self) -> int:
        """Samples between the starts of overlapped frames."""
        if self.length % 2:
            raise ValueError(f"half-overlapped frames need an even length, not {self.length}")
        return self.length // 2

    @property
    def tapers_twice(self) -> bool:
        """Whether the window is applied in synthesis as well as in analysis."""
        return self.window == "sqrt-hann"

    @property
    def fft_size(self) -> int:
        """Twice the frame, to leave room for a filter's tails, unless synthesis tapers them again."""
        return self.length if self.tapers_twice else 2 * self.length

    @property
    def num_bins(self) -> int:
        """Bins of a one-sided spectrum in enhancement."""
        return self.fft_size // 2 + 1

    @property
    def max_order(self) -> int:
        """The highest AR order that training allows; it sets the padding of training spectra."""
        return min(self.length - 1, max(32, self.length // 8))

    @property
    def taper(self) -> Float[np.ndarray, " length"]:
        """The analysis window, scaled to unit power so that variances are those of the waveform."""
        exponent = {"rectangular": 0, "sqrt-hann": 1, "hann": 2}[self.window]
        taper = np.sin(np.pi * np.arange(self.length) / self.length) ** exponent
        return taper / np.sqrt(np.mean(taper**2))

    def at_rate(self, rate: int | None) -> "Framing":
        """Frames of the same duration at another rate, whose bins fall on the same frequencies."""
        if rate is None or rate == self.rate:
            return self
        return replace(self, rate=rate, length=2 * max(1, round(self.hop * rate / self.rate)))
