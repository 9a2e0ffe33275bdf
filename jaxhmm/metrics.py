"""Scores of an enhanced mono waveform against the clean one, in float64."""

import importlib.util
import warnings

import numpy as np
from jaxtyping import Float
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

Waveform = Float[np.ndarray, " samples"]

FRAME_SECONDS = 0.016
SEGMENT_LIMITS_DB = (-10, 35)
ACTIVE_RANGE_DB = 20  # the Itakura-Saito distortion counts frames within this of the clean speech's mean power
LOWEST_PESQ = 1.0
LPC_FLOOR = 1e-6  # white, relative to a frame's power


def _pair(clean: ArrayLike, enhanced: ArrayLike) -> tuple[Waveform, Waveform]:
    clean, enhanced = np.asarray(clean, float), np.asarray(enhanced, float)
    if clean.ndim != 1 or clean.shape != enhanced.shape:
        raise ValueError(f"scores need two mono waveforms of one length, not shapes {clean.shape} and {enhanced.shape}")
    if not (np.isfinite(clean).all() and np.isfinite(enhanced).all()):
        raise ValueError("a waveform holds NaN or infinite samples")
    if not clean.any():
        raise ValueError("the clean waveform is silent")
    return clean, enhanced


def _decibels(signal: np.ndarray, error: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(signal.any(-1), 10 * np.log10((signal**2).sum(-1) / (error**2).sum(-1)), -np.inf)


def _frames(waveform: Waveform, rate: int) -> Float[np.ndarray, "time length"]:
    length = min(round(FRAME_SECONDS * rate), len(waveform))
    return sliding_window_view(waveform, length)[:: max(length // 2, 1)]


def snr(clean: ArrayLike, enhanced: ArrayLike) -> float:
    """Global signal-to-noise ratio in dB (CMAP paper eq. 15).

    Args:
        clean: The clean speech, (samples,).
        enhanced: What is scored, of the same length, timing and scale.

    Example:
        >>> tone = np.sin(np.arange(1600) / 5)
        >>> round(snr(tone, 0.9 * tone))
        20
    """
    clean, enhanced = _pair(clean, enhanced)
    return float(_decibels(clean, clean - enhanced))


def segmental_snr(clean: ArrayLike, enhanced: ArrayLike, rate: int) -> float:
    """Mean SNR in dB of half-overlapped 16 ms frames, each limited to -10..35 dB.

    Args:
        clean: The clean speech, (samples,).
        enhanced: What is scored, of the same length, timing and scale.
        rate: The sampling rate in Hz.

    Example:
        >>> tone = np.sin(np.arange(1600) / 5)
        >>> round(segmental_snr(tone, 0.9 * tone, 16000))
        20
    """
    clean, enhanced = _pair(clean, enhanced)
    return float(np.clip(_decibels(_frames(clean, rate), _frames(clean - enhanced, rate)), *SEGMENT_LIMITS_DB).mean())


def si_sdr(clean: ArrayLike, enhanced: ArrayLike) -> float:
    """Scale-invariant signal-to-distortion ratio in dB. Means are not removed.

    Args:
        clean: The clean speech, (samples,).
        enhanced: What is scored, of the same length, timing and scale.

    Example:
        >>> round(si_sdr([1, 0], [7, 0.7]))
        20
    """
    clean, enhanced = _pair(clean, enhanced)
    target = clean * (enhanced @ clean) / (clean @ clean)
    return float(_decibels(target, enhanced - target))


def _all_pole(
    frames: Float[np.ndarray, "time length"], order: int, least: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each tapered frame's autocorrelation matrix, LPC filter and residual energy."""
    length = frames.shape[1]
    lags = np.fft.irfft(abs(np.fft.rfft(frames * np.hanning(length + 1)[:-1], 2 * (length + order))) ** 2)[
        :, : order + 1
    ]
    lags[:, 0] = lags[:, 0] * (1 + LPC_FLOOR) + least
    matrices = lags[:, abs(np.arange(order + 1)[:, None] - np.arange(order + 1))]
    solution = np.linalg.solve(matrices, np.eye(order + 1)[0])
    return matrices, solution / solution[:, :1], 1 / solution[:, 0]


def itakura_saito(clean: ArrayLike, enhanced: ArrayLike, rate: int, *, gains: bool = True, order: int = 12) -> float:
    """Mean over active frames of `mean_w (r - log r - 1)`, r being the clean all-pole spectrum over the enhanced.

    Frames are 16 ms, Hann and half overlapped. Without `gains` both spectra have unit innovation variance, so
    only their shapes count. With them, a few frames that were nearly erased can dominate the mean.

    Args:
        clean: The clean speech, (samples,).
        enhanced: What is scored, of the same length, timing and scale.
        rate: The sampling rate in Hz.
        gains: Whether the levels of the spectra count, as well as their shapes.
        order: The order of the all-pole spectra.

    Example:
        >>> from jaxhmm import clips
        >>> speech = clips.clip(1)
        >>> round(itakura_saito(speech, speech / 2, 16000), 2)  # 4 - log 4 - 1
        1.61
    """
    clean_frames, frames = (_frames(waveform, rate) for waveform in _pair(clean, enhanced))
    energies = (clean_frames**2).sum(1)
    active = energies >= energies.mean() * 10 ** (-ACTIVE_RANGE_DB / 10)
    least = 1e-12 * energies.mean() + np.finfo(float).tiny
    matrices, _, clean_gains = _all_pole(clean_frames[active], order, least)
    _, filters, enhanced_gains = _all_pole(frames[active], order, least)
    shape_ratio = np.einsum("ta,tab,tb->t", filters, matrices, filters) / clean_gains
    gain_ratio = clean_gains / enhanced_gains if gains else 1
    return float(np.mean(gain_ratio * shape_ratio - np.log(gain_ratio) - 1))


def stoi(clean: ArrayLike, enhanced: ArrayLike, rate: int) -> float:
    """Short-time objective intelligibility, by pystoi. NaN if there is under 0.4 s of speech.

    Args:
        clean: The clean speech, (samples,).
        enhanced: What is scored, of the same length, timing and scale.
        rate: The sampling rate in Hz.

    Example:
        >>> from jaxhmm import clips
        >>> speech = clips.clip(1)
        >>> round(stoi(speech, speech, 16000), 2)
        1.0
    """
    import pystoi

    clean, enhanced = _pair(clean, enhanced)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Not enough STFT frames")
        try:
            return float(pystoi.stoi(clean, enhanced, rate)) if len(clean) > 0.4 * rate else np.nan
        except RuntimeWarning:
            return np.nan


def pesq(clean: ArrayLike, enhanced: ArrayLike, rate: int) -> float:
    """PESQ: narrow-band under 16 kHz, else wide-band. NaN if it finds no speech. Needs the extra `pesq`.

    Long input is scored in pieces, and the mean is returned. A piece whose speech has been erased scores 1.

    Args:
        clean: The clean speech, (samples,).
        enhanced: What is scored, of the same length, timing and scale.
        rate: The sampling rate in Hz.

    Example:
        >>> from jaxhmm import clips
        >>> speech = clips.clip(1)
        >>> quality = pesq(speech, speech, 16000) if importlib.util.find_spec("pesq") else None
    """
    import pesq as itu
    import soxr

    new_rate, mode = (8000, "nb") if rate < 16000 else (16000, "wb")
    pair = [soxr.resample(waveform, rate, new_rate) for waveform in _pair(clean, enhanced)]
    # The reference code overruns its tables on long input, so score pieces of at most 20 s.
    pieces = zip(*(np.array_split(waveform, len(waveform) // (20 * new_rate) + 1) for waveform in pair), strict=True)

    def of(reference: Waveform, degraded: Waveform) -> float:
        return itu.pesq(new_rate, reference, degraded, mode, itu.PesqError.RETURN_VALUES) if degraded.any() else -1

    results = []
    for reference, degraded in pieces:
        if (result := of(reference, degraded) if reference.any() else -1) > 0:
            results.append(result)
        elif of(reference, reference) > 0:  # there was speech to find, so the enhancer has erased it
            results.append(LOWEST_PESQ)
    return float(np.mean(results)) if results else np.nan


def score(clean: ArrayLike, enhanced: ArrayLike, rate: int) -> dict[str, float]:
    """Every score, with PESQ if it is installed.

    Args:
        clean: The clean speech, (samples,).
        enhanced: What is scored, of the same length, timing and scale.
        rate: The sampling rate in Hz.

    Example:
        >>> from jaxhmm import clips
        >>> speech = clips.clip(1)
        >>> round(score(speech, 0.9 * speech, 16000)["snr"])
        20
    """
    scores = {
        "snr": snr(clean, enhanced),
        "segmental_snr": segmental_snr(clean, enhanced, rate),
        "si_sdr": si_sdr(clean, enhanced),
        "itakura_saito": itakura_saito(clean, enhanced, rate),
        "itakura_saito_shape": itakura_saito(clean, enhanced, rate, gains=False),
        "stoi": stoi(clean, enhanced, rate),
    }
    return scores | ({"pesq": pesq(clean, enhanced, rate)} if importlib.util.find_spec("pesq") else {})
