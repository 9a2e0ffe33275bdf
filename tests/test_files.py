"""`jaxhmm denoise` on files and folders."""

import os
import subprocess
import sys

import av
import numpy as np
import pytest
import soundfile
from helpers import agreement_db, assert_refused, noisy_clip, run

import jaxhmm
from jaxhmm.io import reading
from jaxhmm.io.writing import Format, format_like, write_audio

CLEAN, NOISY, NOISE = noisy_clip()


def write(path, samples=NOISY, rate=16000, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples, rate, **options)
    return path


def encode(path, codec, samples=NOISY, **options):
    with av.open(path, "w", options=options) as container:
        stream = container.add_stream(codec, rate=16000, layout="mono")
        frame = av.AudioFrame.from_ndarray(samples[None], "flt", "mono")
        frame.rate, frame.pts = 16000, 0
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return path


def names(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a b.c.ñ.WAV", {"subtype": "PCM_24", "format": "WAVEX"}),
        ("timit.WAV", {"format": "NIST"}),
        ("big.wav", {"subtype": "FLOAT", "endian": "BIG"}),
        ("byte.wav", {"subtype": "PCM_U8"}),
        ("call.au", {"subtype": "ULAW"}),
        ("a.aif", {"format": "AIFF"}),
        ("a.flac", {"subtype": "PCM_24"}),
        ("byte.flac", {"subtype": "PCM_S8"}),
        ("a.ogg", {}),
        ("a.mp3", {}),
    ],
)
def test_the_format_and_length_are_kept(name, options, tmp_path):
    source, target = write(tmp_path / name, **options), tmp_path / "out" / name
    assert run("denoise", source, "-o", target).code == 0
    before, after = soundfile.info(source), soundfile.info(target)
    for field in ("format", "subtype", "samplerate", "channels", "frames"):
        assert getattr(after, field) == getattr(before, field)
    assert agreement_db(CLEAN, soundfile.read(target)[0]) > 10


@pytest.mark.parametrize(
    ("name", "codec"), [("memo.m4a", "aac"), ("memo.m4a", "alac"), ("voice.opus", "libopus"), ("tab.webm", "libopus")]
)
def test_compressed_files_are_read_whole_and_in_time(name, codec, tmp_path):
    audio = reading.open_audio(encode(tmp_path / name, codec, CLEAN))
    samples = reading.mono_at(audio, audio.rate, 16000)
    assert agreement_db(CLEAN, samples) > 12


@pytest.mark.parametrize("size", [100, 16_000, 2**18 - 5])
def test_vorbis_keeps_its_exact_length_and_timing(size, tmp_path):
    soundfile.write(tmp_path / "a.ogg", 0.1 * np.sin(0.01 * np.arange(size) ** 1.2), 16000)
    found = reading.open_audio(tmp_path / "a.ogg").read()[:, 0]
    np.testing.assert_allclose(found, soundfile.read(tmp_path / "a.ogg")[0], atol=1e-6)


def test_surround_channels_keep_their_order_in_ogg(tmp_path):
    tones = (0.1 * np.sin(np.outer(np.arange(16000), np.arange(1, 7) * 0.005))).astype(np.float32)
    write_audio(tmp_path / "a.ogg", [tones], Format("OGG", "VORBIS", 48000, 6))
    assert agreement_db(tones, reading.open_audio(tmp_path / "a.ogg").read()) > 10


@pytest.mark.parametrize(
    "samples", [NOISY[:0], NOISY[:1], NOISY[:100], np.zeros(9000), np.full(9000, 0.5), 30 * NOISY], ids=len
)
def test_odd_files_come_back_finite_and_the_same_length(samples, tmp_path):
    assert run("denoise", write(tmp_path / "in.wav", samples, subtype="FLOAT"), "-o", tmp_path / "out.wav").code == 0
    result = soundfile.read(tmp_path / "out.wav", dtype="float32")[0]
    np.testing.assert_allclose(result, jaxhmm.denoise(samples.astype(np.float32), 16000), atol=1e-6)


def test_clipped_a_law_neither_wraps_nor_clips_harder(tmp_path):
    loud = np.clip(12 * NOISY, -1, 0.999)
    assert run("denoise", write(tmp_path / "in.wav", loud, subtype="ALAW"), "-o", tmp_path / "out.wav").code == 0
    result = soundfile.read(tmp_path / "out.wav")[0]
    assert (result * loud).min() > -0.5
    assert (abs(result) > 0.98).sum() < (abs(loud) > 0.98).sum()


def test_a_long_file_in_chunks_equals_the_array(tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "CHUNK_VALUES", 77_777)
    monkeypatch.setattr("jaxhmm.denoising.blocks.BLOCK_VALUES", 100_000)
    long, sample = np.tile(NOISY, 5), write(tmp_path / "noise.wav", NOISE, subtype="FLOAT")
    assert (
        run(
            "denoise",
            write(tmp_path / "in.wav", long, subtype="FLOAT"),
            "-o",
            tmp_path / "out.wav",
            "--method",
            "map",
            "--noise",
            sample,
        ).code
        == 0
    )
    assert (
        agreement_db(jaxhmm.denoise(long, 16000, method="map", noise=NOISE), soundfile.read(tmp_path / "out.wav")[0])
        > 100
    )


def test_a_truncated_wav_gives_all_that_it_holds(tmp_path):
    source = write(tmp_path / "in.wav")
    os.truncate(source, 44 + 2 * 10_000 + 1)
    assert run("denoise", source, "-o", tmp_path / "out.wav").code == 0
    assert soundfile.info(tmp_path / "out.wav").frames == 10_000


def spoil(path, change):
    path.write_bytes(change(write(path).read_bytes()))


BAD = {
    "missing.wav": (lambda path: None, "No such file"),
    "text.wav": (lambda path: path.write_text("not audio " * 99), "damaged, or not .wav"),
    "text.mp3": (lambda path: path.write_text("#EXTM3U\n#EXTINF:1,\nother.wav\n"), "damaged, or not .mp3"),
    "empty.flac": (lambda path: path.touch(), "empty"),
    "notes.txt": (lambda path: path.touch(), "suffix"),
    "nan.wav": (lambda path: write(path, np.append(NOISY, np.nan), subtype="FLOAT"), "NaN"),
    "slow.wav": (lambda path: write(path, rate=100), "rate must be"),
    "wide.wav": (lambda path: write(path, np.zeros((9, 40))), "limit of 32"),
    "cut.flac": (lambda path: spoil(path, lambda data: data[: len(data) // 2]), "cut.flac"),
    "bent.flac": (lambda path: spoil(path, lambda data: data[:9000] + bytes(50) + data[9050:]), "bent.flac"),
    "unclosed.wav": (lambda path: spoil(path, lambda data: data[:40] + bytes(4) + data[44:]), "interrupted"),
    "\x1b[2J\n.wav": (lambda path: None, "\\x1b[2J\\n.wav"),
}


@pytest.mark.parametrize("name", BAD, ids=ascii)
def test_a_bad_file_gets_one_line_and_no_output(name, tmp_path):
    make, cause = BAD[name]
    make(tmp_path / name)
    assert_refused(run("denoise", tmp_path / name, "-o", tmp_path / "out" / "clean.wav"), cause)
    assert not names(tmp_path / "out")


def test_an_existing_file_is_replaced_only_on_request_and_only_by_a_whole_one(tmp_path):
    source, target = write(tmp_path / "in.wav", rate=17000), tmp_path / "out.opus"
    target.write_text("precious")
    assert_refused(run("denoise", source, "-o", target), "--overwrite")
    assert_refused(run("denoise", source, "-o", target, "--overwrite"), "17000 Hz")
    assert_refused(run("denoise", source, "-o", tmp_path / "out.xyz"), ".flac")
    assert target.read_text() == "precious"
    assert run("denoise", write(source), "-o", target, "--overwrite").code == 0
    assert names(tmp_path) == ["in.wav", "out.opus"]


def test_a_folder_keeps_its_structure_and_survives_a_bad_file(tmp_path):
    folder, output = tmp_path / "in", tmp_path / "in" / "clean"
    (
        write(folder / "a.wav"),
        write(folder / "deep" / "b.FLAC"),
        encode(folder / "a.m4a", "aac"),
        encode(folder / "c.m4a", "aac"),
    )
    for name in ("bad.wav", "notes.txt", "._a.wav"):
        (folder / name).write_text("text")
    first = run("denoise", folder, "-o", output)
    assert first.code == 1
    assert "bad.wav" in first.err
    assert names(output) == ["a.m4a.wav", "a.wav", "c.wav", "deep/b.FLAC"]
    (folder / "bad.wav").unlink(), (output / "c.wav").unlink()
    assert run("denoise", folder, "-o", output, "--skip-existing") == (0, "", "1 written, 3 skipped, 0 failed\n")


def test_two_inputs_never_share_an_output(tmp_path):
    inputs = write(tmp_path / "x" / "a.wav"), write(tmp_path / "y" / "A.wav")
    assert_refused(run("denoise", *inputs, "-o", tmp_path / "out", "--overwrite"), "would both be written")
    assert run("denoise", tmp_path / "x", tmp_path / "y", "-o", tmp_path / "out").code == 0
    assert names(tmp_path / "out") == ["x/a.wav", "y/A.wav"]


def test_an_interruption_leaves_nothing(tmp_path):
    def interrupted():
        yield NOISY[:, None]
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_audio(tmp_path / "out.wav", interrupted(), Format("WAV", "PCM_16", 16000, 1))
    assert not names(tmp_path)


def test_a_full_disk_leaves_nothing(tmp_path):
    for suffix in ("wav", "flac", "ogg", "mp3"):
        write(tmp_path / "in" / f"a.{suffix}")
    result = subprocess.run(
        ["sh", "-c", 'ulimit -f 6 && exec "$0" -m jaxhmm denoise "$1/in" -o "$1/out"', sys.executable, tmp_path],
        env=os.environ | {"JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "1000"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 1
    assert result.stderr.count("File too large") == 4, result.stderr
    assert not names(tmp_path / "out")


def test_more_than_4_gb_goes_into_rf64(tmp_path):
    audio = reading.open_audio(write(tmp_path / "a.wav"))
    assert [format_like(audio, tmp_path / "b.wav", size).container for size in (10**9, 3 * 10**9)] == ["WAV", "RF64"]


def test_linked_folders_are_read_and_a_loop_is_not(tmp_path):
    for name in ("in", "elsewhere"):
        (tmp_path / name).mkdir()
        soundfile.write(tmp_path / name / "a.wav", np.zeros(0), 16000)
    (tmp_path / "in" / "linked").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "elsewhere" / "back").symlink_to(tmp_path / "in")
    assert run("denoise", tmp_path / "in", "-o", out := tmp_path / "out").code == 0
    assert sorted(out.rglob("*.wav")) == [out / "a.wav", out / "linked" / "a.wav"]


def test_refusals_name_their_cause_and_leave_nothing(tmp_path):
    soundfile.write(empty := tmp_path / "empty.wav", np.zeros(0), 16000)
    soundfile.write(short := tmp_path / "short.wav", np.ones(99) / 2, 16000)
    for arguments, cause in [
        ((empty, "-o", tmp_path / "out.flac"), "no samples"),
        ((short, "-o", tmp_path / "out.m4a", "--plot", tmp_path / "out.png"), "suffix"),
        ((short, "-o", empty / "out.wav"), "not a folder"),
        ((short, "-o", tmp_path / "out.wav", "--noise", tmp_path), "one file"),
        ((short, "-o", tmp_path / "out.wav", "--noise", "ar-16k"), "short.wav: that is a speech model"),
    ]:
        assert_refused(run("denoise", *arguments), cause)
    assert sorted(tmp_path.iterdir()) == [empty, short]
