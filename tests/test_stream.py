import io
import subprocess
import sys

import numpy as np
import pytest
import soundfile
from helpers import agreement_db, noisy_clip

import jaxhmm

CLEAN, NOISY, _ = noisy_clip()


def streamed(audio, rate, cuts, **options):
    live, pieces, taken = jaxhmm.Stream(rate, **options), [], 0
    for chunk in np.split(audio, cuts):
        pieces.append(live.push(chunk))
        taken += len(chunk)
        assert 0 <= taken - sum(map(len, pieces)) <= live.delay <= 0.064 * rate
    return np.concatenate([*pieces, live.flush()])


@pytest.mark.parametrize(("rate", "shape"), [(16000, ()), (44100, (2,))])
def test_chunking_does_not_matter_and_the_result_is_the_causal_estimators(rate, shape):
    clean, noisy, _ = noisy_clip(rate)
    audio = np.multiply.outer(noisy, np.ones(shape, np.float32))
    whole = streamed(audio, rate, [])
    assert whole.shape == audio.shape
    assert (
        agreement_db(whole, streamed(audio, rate, np.sort(np.random.default_rng(0).integers(len(audio), size=400))))
        > 80
    )
    assert agreement_db(whole, jaxhmm.denoise(audio, rate, causal=True)) > 80
    assert agreement_db(np.multiply.outer(clean, np.ones(shape)), whole) > 10


def test_a_stream_survives_silence_bad_chunks_and_reuse():
    live = jaxhmm.Stream(16000)
    assert live.flush().shape == (0,)
    pieces = [live.push(np.zeros(256 * 4000, np.float32)), live.push(NOISY[:5000])]
    for bad, cause in ((np.array([np.nan]), "NaN"), (np.zeros((10, 2)), "shape")):
        with pytest.raises(ValueError, match=cause):
            live.push(bad)
    after_silence = np.concatenate([*pieces, live.push(NOISY[5000:]), live.flush()])[256 * 4000 :]
    assert agreement_db(CLEAN, after_silence) > 10
    assert agreement_db(streamed(NOISY, 16000, []), np.concatenate([live.push(NOISY), live.flush()])) > 100


def test_integers_levels_and_limits():
    expected = streamed(NOISY, 16000, [])
    integers = streamed(np.rint(NOISY * 2.0**31).astype(np.int32), 16000, [1, 5000])
    assert integers.dtype == np.int32
    assert agreement_db(expected, integers / 2**31) > 60
    assert agreement_db(expected, streamed(NOISY * 1e-4, 16000, []) * 1e4) > 60
    assert agreement_db(NOISY, streamed(NOISY, 16000, [], max_attenuation=0)) > 100


@pytest.mark.parametrize(
    ("options", "layout"),
    [((), {"format": "WAV", "subtype": "PCM_24"}), (("--rate", "16000"), {"format": "RAW", "subtype": "PCM_16"})],
)
def test_a_pipe(options, layout):
    soundfile.write(given := io.BytesIO(), NOISY, 16000, **layout)
    command = [sys.executable, "-m", "jaxhmm", "denoise", "-", "-o", "-", *options]
    output = subprocess.run(command, input=given.getvalue(), capture_output=True, check=True).stdout
    result, rate = soundfile.read(
        io.BytesIO(output), **(layout | {"samplerate": 16000, "channels": 1} if options else {})
    )
    assert rate == 16000
    assert agreement_db(streamed(NOISY, 16000, []), result) > 55


def test_loud_integers_are_limited_and_an_absurd_sample_is_refused():
    loud = np.clip(NOISY * 2.0**18, -32768, 32767).astype(np.int16)
    assert abs(streamed(loud.astype(np.float32), 16000, [])).max() > 32768
    whole = streamed(loud, 16000, [])
    assert abs(whole.astype(int)).max() < 32767
    assert agreement_db(whole, streamed(loud, 16000, [300, 7001, 20_000])) > 80
    with pytest.raises(ValueError, match="scale the chunk down"):
        jaxhmm.Stream(16000).push(np.full(9, 1e20))
