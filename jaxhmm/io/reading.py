"""Reading audio files in chunks. The suffix chooses the decoder."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxhmm.limits import check_layout, check_rate

Chunk = Float[np.ndarray, "samples channel"]

# libsndfile cuts some MP3 files short and lacks M4A and WebM; FFmpeg misreads big-endian WAV.
UNCOMPRESSED = {".wav", ".wave", ".rf64", ".w64", ".aif", ".aiff", ".aifc", ".au", ".snd", ".sph", ".nist", ".caf"}
COMPRESSED = {".flac", ".ogg", ".oga", ".opus", ".mp3", ".m4a", ".mp4", ".aac", ".webm", ".mka"}
# Without this, a playlist named .mp3 could make FFmpeg open other files or URLs.
DEMUXERS = "flac,ogg,mp3,mov,aac,matroska,wav"
# FFmpeg passes over damaged FLAC frames, and trims a Vorbis file of one page at the wrong place.
DECODER_OPTIONS = {"flac": {"err_detect": "crccheck+explode"}, "vorbis": {"flags2": "+skip_manual"}}
CHUNK_VALUES = 2**18
MAX_PADDING = 4096


def is_audio(path: Path) -> bool:
    """Whether the suffix is one that can be read."""
    return path.suffix.lower() in UNCOMPRESSED | COMPRESSED


def find_audio(path: Path) -> list[Path]:
    """List the audio files under a folder, hidden ones apart, or else the path itself."""
    if not path.is_dir():
        return [path]

    def refuse(error: OSError) -> None:
        raise error

    found: list[Path] = []
    for folder, folders, names in os.walk(path, onerror=refuse, followlinks=True):
        # A link to a folder that the walk is already inside would loop.
        inside = {above.resolve() for above in (Path(folder), *Path(folder).parents)}
        folders[:] = [name for name in folders if not (name.startswith(".") or Path(folder, name).resolve() in inside)]
        found += (Path(folder, name) for name in names if not name.startswith(".") and is_audio(Path(name)))
    if not found:
        raise ValueError(f"there are no audio files in {path}")
    return sorted(found)


@dataclass(frozen=True)
class AudioFile:
    """An audio file that can be iterated over, any number of times, in chunks scaled to +-1."""

    path: Path
    rate: int
    channels: int
    container: str | None  # as soundfile names it, if it reads the file
    encoding: str  # as soundfile names it

    def __iter__(self) -> Iterator[Chunk]:
        with _opened(self.path) as source:
            chunks = self._read(source) if self.container else self._decode(source)
            for chunk in chunks:
                if not np.isfinite(chunk).all():
                    raise ValueError("it holds NaN or infinite samples")
                yield chunk

    def read(self) -> Chunk:
        """Read the whole file."""
        return np.concatenate([np.empty((0, self.channels), np.float32), *self])

    def _read(self, file: Any) -> Iterator[Chunk]:
        while len(
            chunk := file.read(
                CHUNK_VALUES // self.channels, "float64" if self.encoding == "DOUBLE" else "float32", always_2d=True
            )
        ):
            yield chunk

    def _decode(self, container: Any) -> Iterator[Chunk]:
        import av

        stream = container.streams.audio[0]
        stream.codec_context.options = DECODER_OPTIONS.get(stream.name, {})
        declared = round((stream.duration or 0) * stream.time_base * self.rate)
        convert = av.AudioResampler("flt", frame_size=CHUNK_VALUES // self.channels)

        def frames() -> Iterator[Any]:
            # The first Vorbis packet only primes the decoder.
            for frame in islice(container.decode(stream), int(stream.name == "vorbis"), None):
                if (frame.rate, frame.layout.nb_channels) != (self.rate, self.channels):
                    raise ValueError("its rate or channel count changes part of the way through")
                frame.pts = None
                yield from convert.resample(frame)
            yield from convert.resample(None)

        count, held = 0, np.empty((0, self.channels), np.float32)
        for frame in frames():
            held, count = np.concatenate([held, frame.to_ndarray().reshape(-1, self.channels)]), count + frame.samples
            yield held[:-MAX_PADDING]
            held = held[-MAX_PADDING:]
        if container.format.name == "flac" and count < declared:
            raise ValueError(f"it is cut short, after {count} of {declared} samples")
        # Codecs pad their last packet; MP4 and Ogg record where the sound really ends.
        padded = container.format.name.startswith(("mov", "ogg")) and declared and 0 < count - declared < MAX_PADDING
        yield held[: declared - count] if padded else held


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    """Open a decoder, and turn each of its failures into one that names the file."""
    if not is_audio(path) and path.is_file():
        raise ValueError(f"cannot read {path}: its suffix is not one of {' '.join(sorted(UNCOMPRESSED | COMPRESSED))}")
    with path.open("rb") as file:
        if path.suffix.lower() in UNCOMPRESSED:
            import soundfile

            failure, decoder = soundfile.LibsndfileError, lambda: soundfile.SoundFile(os.dup(file.fileno()))
        else:
            import av

            # Python 3.11 gets PyAV 18, which refuses tags that are not UTF-8 without this option; 19 has dropped it.
            tags: dict[str, Any] = {"metadata_errors": "replace"} if int(av.__version__.split(".")[0]) < 19 else {}
            failure, decoder = (
                av.FFmpegError,
                lambda: av.open(file, "r", options={"format_whitelist": DEMUXERS}, **tags),
            )
        try:
            if path.stat().st_size == 0:
                raise ValueError("the file is empty")
            with decoder() as source:
                yield source
        except failure as error:
            cause = getattr(error, "error_string", None) or error.strerror
            raise ValueError(
                f"cannot read {path}: it is damaged, or not {path.suffix} audio ({cause.rstrip('.')})"
            ) from error
        except ValueError as error:
            raise ValueError(f"cannot read {path}: {error}") from error


def open_audio(path: Path) -> AudioFile:
    """Read a file's header, and check it against the limits."""
    with _opened(path) as source:
        if path.suffix.lower() in UNCOMPRESSED:
            audio = AudioFile(path, source.samplerate, source.channels, source.format, source.subtype)
            # NIST's header is the longest that an empty file has.
            if source.frames == 0 and path.stat().st_size > 4096:
                raise ValueError(
                    "its header says that it is empty, as when a recorder is interrupted; `ffmpeg -i` can rewrite it"
                )
        elif not source.streams.audio or source.streams.audio[0].codec_context is None:
            raise ValueError("it has no audio track that can be decoded")
        else:
            codec = source.streams.audio[0].codec_context
            audio = AudioFile(path, codec.sample_rate, codec.layout.nb_channels, None, _encoding(codec))
        check_rate(audio.rate)
        check_layout((0, audio.channels), transposable=False)
    return audio


def _encoding(codec: Any) -> str:
    if codec.name in ("flac", "alac"):
        # FFmpeg widens 8-bit FLAC; STREAMINFO has the true depth, less one, in these five bits.
        narrow = codec.name == "flac" and int.from_bytes(codec.extradata[12:14]) >> 4 & 31 < 8
        return "PCM_S8" if narrow else "PCM_16" if codec.format.bits == 16 else "PCM_24"
    return codec.name.upper()


def mono_at(chunks: Iterable[Chunk], rate: int, new_rate: int) -> Float[np.ndarray, " samples"]:
    """Take the loudest channel, since a mix can cancel, and resample it. This is for training and scoring."""
    import soxr

    samples = np.concatenate(list(chunks))
    loudest = samples[:, np.argmax(np.square(samples, dtype=float).sum(0))]
    return loudest if rate == new_rate else soxr.resample(loudest, rate, new_rate)
