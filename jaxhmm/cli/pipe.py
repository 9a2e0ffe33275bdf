"""`jaxhmm denoise - -o -`: a stream from standard input to standard output."""

import struct
import sys

import numpy as np

from jaxhmm.denoising.samples import from_channels
from jaxhmm.denoising.stream import Stream
from jaxhmm.limits import check_layout, check_rate

READ_SECONDS = 0.016


def _wav_header(rate: int, channels: int, width: int, is_float: bool) -> bytes:
    """A header of unknown length, as FFmpeg writes to a pipe. libsndfile writes WAV only where it can seek."""
    layout = struct.pack(
        "<IHHIIHH", 16, 3 if is_float else 1, channels, rate, rate * channels * width, channels * width, 8 * width
    )
    return b"RIFF\xff\xff\xff\xffWAVEfmt " + layout + b"data\xff\xff\xff\xff"


def _encode(samples: np.ndarray, width: int, is_float: bool) -> bytes:
    if is_float:
        return samples.astype("<f4").tobytes()
    integers = from_channels(samples * 2.0 ** (8 * width - 32), np.dtype("<i4")).clip(
        -(2 ** (8 * width - 1)), 2 ** (8 * width - 1) - 1
    )
    return np.ascontiguousarray(integers).reshape(-1, 1).view(np.uint8)[:, :width].tobytes()


def denoise_pipe(model: str | None, max_attenuation: float | None, raw_rate: int | None, channels: int) -> None:
    """Read WAV and write WAV, or with a rate, read and write raw little-endian 16-bit PCM."""
    import soundfile

    if sys.stdin.isatty() or sys.stdout.isatty():
        raise ValueError("`denoise - -o -` reads and writes audio; use it in a pipe, not on a terminal")
    check_layout((0, channels), transposable=False)
    raw = (
        {}
        if raw_rate is None
        else {
            "samplerate": check_rate(raw_rate),
            "channels": channels,
            "format": "RAW",
            "subtype": "PCM_16",
            "endian": "LITTLE",
        }
    )
    try:
        source = soundfile.SoundFile(sys.stdin.fileno(), closefd=False, **raw)
    except soundfile.LibsndfileError as error:
        raise ValueError(
            f"standard input is not WAV ({error.error_string.rstrip('.')}); for raw PCM pass --rate"
        ) from error

    with source:
        stream = Stream(source.samplerate, model=model or "logmax-16k", max_attenuation=max_attenuation)
        check_layout((0, source.channels), transposable=False)
        is_float = source.subtype in ("FLOAT", "DOUBLE")
        kind = "float32" if is_float else "int32"
        width = 4 if is_float else {"PCM_24": 3, "PCM_32": 4}.get(source.subtype, 2)
        if not raw:
            sys.stdout.buffer.write(_wav_header(source.samplerate, source.channels, width, is_float))
        while len(chunk := source.read(round(READ_SECONDS * source.samplerate), kind, always_2d=True)):
            sys.stdout.buffer.write(_encode(stream.push(chunk), width, is_float))
            sys.stdout.buffer.flush()
        sys.stdout.buffer.write(_encode(stream.flush(), width, is_float))
        sys.stdout.buffer.flush()
