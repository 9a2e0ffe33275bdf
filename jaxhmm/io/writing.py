"""Writing audio files in chunks. The suffix chooses the container."""

import errno
import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxhmm.io.atomic import replacing
from jaxhmm.io.reading import AudioFile, Chunk

CONTAINERS = {
    **dict.fromkeys((".wav", ".wave"), "WAV"),
    **dict.fromkeys((".aif", ".aiff", ".aifc"), "AIFF"),
    **dict.fromkeys((".au", ".snd"), "AU"),
    **dict.fromkeys((".sph", ".nist"), "NIST"),
    **dict.fromkeys((".ogg", ".oga", ".opus"), "OGG"),
    **{".rf64": "RF64", ".w64": "W64", ".caf": "CAF", ".flac": "FLAC", ".mp3": "MP3"},
}
BYTES = {"PCM_24": 3, "PCM_32": 4, "FLOAT": 4, "DOUBLE": 8}  # of the encodings finer than 16 bits
# Ogg puts the centre channel second; decoders hand it over third, as WAV has it.
OGG_ORDER = {
    3: [0, 2, 1],
    5: [0, 2, 1, 3, 4],
    6: [0, 2, 1, 4, 5, 3],
    7: [0, 2, 1, 5, 6, 4, 3],
    8: [0, 2, 1, 6, 7, 4, 5, 3],
}
WRITE_SAMPLES = 2**16  # one very long Vorbis write crashes libsndfile


class Format(NamedTuple):
    """A container and an encoding, as soundfile names them, for samples of this rate and channel count."""

    container: str
    encoding: str
    rate: int
    channels: int

    @property
    def ceiling(self) -> float | None:
        """The largest sample that can be stored without clipping, if there is one."""
        return None if self.encoding in ("FLOAT", "DOUBLE") else 1.0


def can_write(path: Path) -> bool:
    """Whether the suffix is one that can be written."""
    return path.suffix.lower() in CONTAINERS


def format_like(source: AudioFile, target: Path, num_samples: int = 0) -> Format:
    """Keep as much of the source's format as the target's suffix allows."""
    import soundfile

    suffix = target.suffix.lower()
    if suffix not in CONTAINERS:
        raise ValueError(f"cannot write {target}: its suffix is not one of {' '.join(sorted(CONTAINERS))}")
    container = (suffix == source.path.suffix.lower() and source.container) or CONTAINERS[suffix]
    wanted = ["OPUS"] if suffix == ".opus" else [source.encoding, *["PCM_24"] * (source.encoding in BYTES), "PCM_16"]
    encoding = next((name for name in wanted if soundfile.check_format(container, name) and "MPEG" not in name), None)
    encoding = encoding or soundfile.default_subtype(container)
    if num_samples * source.channels * BYTES.get(encoding, 2) > 2**32 - 2**16:
        if container == "AIFF":
            raise ValueError(f"cannot write {target}: AIFF holds at most 4 GB; use .wav or .flac")
        container = "RF64" if container in ("WAV", "WAVEX") else container
    return Format(container, encoding, source.rate, source.channels)


def write_audio(path: Path, chunks: Iterable[Chunk], format: Format) -> None:
    """Write the chunks beside `path`, and rename the file into place once it is whole."""
    import soundfile

    order = OGG_ORDER.get(format.channels) if format.container == "OGG" else None
    with replacing(path) as partial:
        try:
            with soundfile.SoundFile(
                os.fsencode(partial), "w", format.rate, format.channels, format.encoding, format=format.container
            ) as file:
                for chunk in chunks:
                    # Mu-law, A-law and ADPCM wrap around beyond full scale.
                    chunk = (
                        chunk
                        if format.ceiling is None
                        else np.clip(chunk, -1, 1 - 2**-15 * ("PCM" not in format.encoding))
                    )
                    for start in range(0, len(chunk), WRITE_SAMPLES):
                        file.write(chunk[start : start + WRITE_SAMPLES, order or slice(None)])
        except soundfile.LibsndfileError as error:
            _check_room(partial)
            raise ValueError(
                f"cannot write {path} as {format.container} {format.encoding} "
                f"with {format.channels} channel(s) at {format.rate} Hz: {error.error_string}"
            ) from error
        _check_room(partial)
        if partial.stat().st_size == 0:
            raise ValueError(f"cannot write {path}: there are no samples, and {format.container} needs some; use .wav")


def _check_room(partial: Path) -> None:
    """Raise the system's own error if the file cannot grow: libsndfile's encoders may drop one."""
    with partial.open("ab", buffering=0) as file:
        size = file.tell()
        if file.write(bytes(8192)) != 8192:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        file.truncate(size)
