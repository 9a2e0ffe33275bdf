import numpy as np
import oracles
import pytest
from helpers import noisy_clip
from numpy.testing import assert_allclose

from jaxhmm import metrics

CLEAN, NOISY, _ = noisy_clip()


def test_signal_to_noise_ratios_of_known_errors():
    time = np.arange(1600)
    tone, other = np.sin(np.pi * time / 8), np.cos(np.pi * time / 8)
    assert_allclose(metrics.snr(tone, 0.9 * tone), 20)
    assert_allclose(metrics.si_sdr(tone, 7 * (tone + 0.1 * other)), 20)
    assert_allclose(metrics.segmental_snr(tone, tone + 0.1 * other, 16000), 20)
    assert [metrics.segmental_snr(tone, gain * tone, 16000) for gain in (1, 100)] == [35, -10]


@pytest.mark.parametrize("gains", [False, True])
def test_itakura_saito_equals_its_integral(gains):
    frames = [waveform[9000:9256].astype(float) for waveform in (CLEAN, NOISY)]
    spectra = []
    for frame in frames:
        lags = oracles.autocorrelation(frame * oracles.hann(256), 12)
        g, variance = oracles.lpc(lags * np.append(1 + metrics.LPC_FLOOR, np.ones(12)))
        spectra.append((variance if gains else 1) / abs(np.fft.fft(g, 2**14)) ** 2)
    ratio = spectra[0] / spectra[1]
    assert_allclose(metrics.itakura_saito(*frames, 16000, gains=gains), np.mean(ratio - np.log(ratio) - 1), rtol=1e-5)


def test_scores_at_the_extremes():
    perfect, silent, brief = (
        metrics.score(CLEAN, CLEAN, 16000),
        metrics.score(CLEAN, 0 * CLEAN, 16000),
        metrics.score(CLEAN[:9], NOISY[:9], 16000),
    )
    assert_allclose([perfect["snr"], perfect["itakura_saito"], perfect["stoi"]], [np.inf, 0, 1], atol=1e-6)
    assert (silent["snr"], silent["si_sdr"]) == (0, -np.inf)
    assert np.isnan(brief["stoi"])
    with pytest.raises(ValueError, match="one length"):
        metrics.snr(CLEAN, NOISY[1:])


def test_pesq_counts_an_erased_piece_as_the_worst_and_a_silent_one_not_at_all():
    pytest.importorskip("pesq")
    third = np.resize(CLEAN[::2], 15 * 8000)
    clean, silence = np.tile(third, 3), np.zeros(2 * len(third))
    best = metrics.pesq(third, third, 8000)
    assert_allclose(metrics.pesq(clean, np.append(third, silence), 8000), (best + 2) / 3, atol=0.02)
    assert_allclose(metrics.pesq(*[np.append(third, silence)] * 2, 8000), best, atol=0.02)
    assert metrics.pesq(third, 0 * third, 8000) == 1
