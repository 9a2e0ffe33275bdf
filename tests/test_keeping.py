"""The default must not erase what a user wants. These are the benchmarks' measures, on bundled and synthetic sound."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from helpers import agreement_db, noisy_clip
from scipy import signal

import jaxhmm
from benchmarks import keeping, situations
from benchmarks.quality import stream
from jaxhmm.logmax.model import PITCHES

SENTENCES = [jaxhmm.clips.clip(index)[:48_000] for index in range(3)]
offline_and_live = pytest.mark.parametrize("system", [jaxhmm.denoise, stream], ids=["offline", "live"])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def tune(rng):
    """Eight seconds of plucked chords."""
    time, steps = np.arange(8000) / 16000, rng.choice([0, 2, 4, 5, 7, 9], 16)
    chords = 196 * 2 ** (np.add.outer(steps, [-12, 0, 4, 7]) / 12)
    partials = [np.sin(2 * np.pi * k * chords[..., None] * time) / k for k in range(1, 7)]
    return (np.sum(partials, axis=(0, 2)) * np.exp(-3 * time)).ravel()


@pytest.fixture(scope="module")
def trials():
    rng = np.random.default_rng(0)
    room = rng.normal(size=9600) * np.logspace(0, -3, 9600)
    room[0] = 20
    return keeping.cases(SENTENCES, 4, music=[tune(rng), tune(rng)], rooms=[room])


@offline_and_live
@pytest.mark.parametrize("case", ["Vowels", "Music", "Lectures", "Whispers", "Bursts", "Steps"])
def test_no_loud_quarter_second_is_lost(system, case, trials):
    assert keeping.losses(system, trials[case])[0] <= 0.02


def erasing_model():
    """The bundled model with a filter of 0, whatever it hears."""
    model = jaxhmm.load("logmax-16k")

    def deaf(tuning):
        by_state = np.zeros_like(tuning.filter.by_state) + np.float32([-1e4, 0, 0, 0])[:, None]
        shut = {"by_state": by_state, "floor": 0 * tuning.filter.floor - 50, "clean_snr": np.float32(1e4)}
        return tuning._replace(filter=tuning.filter._replace(**shut))

    return replace(model, offline=deaf(model.offline), causal=deaf(model.causal))


@pytest.mark.parametrize("case", ["Lectures", "Questions", "Whispers", "Vowels", "Music", "Steps"])
def test_whatever_the_model_does_a_lively_or_tuneful_sound_that_lasts_is_kept(case, trials):
    unguarded, guarded = (partial(jaxhmm.denoise, model=erasing_model(), remove=r) for r in ("most", "background"))
    assert keeping.losses(unguarded, trials[case][:1])[0] == 1
    assert keeping.losses(guarded, trials[case])[0] <= 0.05


def test_two_seconds_of_such_a_sound_are_enough(rng, trials):
    sounds = [SENTENCES[1], keeping.whispered(rng, SENTENCES[2]), trials["Lectures"][0][1], tune(rng)]
    sounds += [np.sin(2 * np.pi * hertz / 16000 * np.arange(40_000)) for hertz in (150, 440, 1000, 2500, 5000)]
    pause = np.zeros(40_000), np.nan
    for sound in [keeping.vowel(rng, 2), *(keeping.unit(sound[8000:40_000]) for sound in sounds)]:
        trial = keeping.in_noise([pause, (sound, sound), pause], keeping.steady_noise(rng, 112_000), snr_db=20)
        assert keeping.losses(partial(jaxhmm.denoise, model=erasing_model()), [trial])[0] == 0


def test_the_guard_of_a_stream_takes_over_within_two_seconds(trials, hop_by_hop):
    late = [(noisy, np.where(np.arange(len(noisy)) < 32_000, np.nan, wanted)) for noisy, wanted in trials["Lectures"]]
    assert keeping.losses(partial(stream, model=erasing_model()), late + trials["Vowels"])[0] <= 0.02


def test_the_guard_and_the_steady_filter_still_remove_steady_noise(rng):
    for options in ({"model": erasing_model()}, {"remove": "steady"}):
        system = partial(jaxhmm.denoise, **options)
        assert situations.pause(system, rng, SENTENCES[0], seconds=3)[0] > 14
        assert situations.mains(system, rng, SENTENCES[0], 60, 39) > 14


@pytest.mark.parametrize("case", ["Lectures", "Vowels", "Music"])
def test_removing_only_steady_noise_needs_no_model(case, trials):
    assert keeping.losses(partial(jaxhmm.denoise, model=erasing_model(), remove="steady"), trials[case])[0] <= 0.02


def test_removing_only_steady_noise_lowers_no_band_by_more_than_18_db(rng):
    hiss = rng.normal(size=96_000)
    before, after = (signal.welch(each)[1] for each in (hiss, jaxhmm.denoise(hiss, 48000, remove="steady")))
    assert 14 < 10 * np.log10(before / after)[2:].max() < 19


def test_the_measure_sees_a_hole(trials):
    def with_a_hole(audio, rate):
        return audio * (abs(np.arange(len(audio)) - len(audio) // 2) > rate // 2)

    assert 0.1 < keeping.losses(with_a_hole, trials["Vowels"])[0] < 0.5


@offline_and_live
def test_each_line_of_a_call_is_cleaned_as_if_alone(system, rng, hop_by_hop):
    level, gain = situations.call(system, rng, *SENTENCES[:2])
    assert abs(level) < 1
    assert gain > 3


@offline_and_live
def test_a_panned_voice_stays_where_it_is(system, rng, hop_by_hop):
    assert situations.panned(system, rng, SENTENCES[0]) < 0.5


def test_a_dead_or_inverted_channel_changes_nothing():
    noisy = noisy_clip()[1]
    for other in (0, -1):
        cleaned = jaxhmm.denoise(np.outer(noisy, [1, other]), 16000)
        assert agreement_db(np.outer(jaxhmm.denoise(noisy, 16000), [1, other]), cleaned) > 60


@offline_and_live
def test_a_pause_keeps_an_even_room_tone(system, rng):
    fall, spread = situations.pause(system, rng, SENTENCES[0], seconds=8)
    assert 20 < fall < 45
    assert spread < 6


@offline_and_live
def test_noise_above_the_models_band_goes_and_clean_sound_there_stays(system, rng, hop_by_hop):
    speech = jaxhmm.clips.clip(1, 48000)
    hiss = signal.sosfilt(signal.butter(6, 4000, "high", fs=48000, output="sos"), speech)
    bright = speech + hiss * np.cos(2 * np.pi * np.arange(len(speech)) / 8)  # its fricatives again, 6 kHz higher
    assert situations.top_error(system, rng, bright, only_above=False) > 12
    assert situations.top_error(system, rng, bright, only_above=True) > 12
    assert abs(situations.top_level(system, bright)) < 1


@offline_and_live
def test_an_offset_costs_nothing_and_noise_after_a_mute_is_noise(system, rng):
    assert situations.offset(system, rng, SENTENCES[0]) < 1
    pops = 0.2 * np.sin(np.arange(48_000) / 100) * (np.arange(48_000) % 9000 < 1885)  # breath on the microphone
    assert situations.offset(system, rng, SENTENCES[0] + pops) < 1
    assert situations.mute(system, rng, SENTENCES[0]) > 10


@offline_and_live
@pytest.mark.parametrize(("pitch", "harmonics"), [(50, 3), (60, 39), (100, 39), (120, 39)])
def test_mains_hum_and_buzz_go(system, rng, pitch, harmonics):
    assert situations.mains(system, rng, SENTENCES[0], pitch, harmonics) > 25


def test_a_lone_slam_goes_if_asked(rng):
    slam = signal.lfilter([1], [1, -0.9], rng.normal(size=8000)) * np.logspace(0, -3, 8000)
    assert situations.lone_noise(partial(jaxhmm.denoise, remove="most"), rng, SENTENCES[0], slam) > 15


def test_the_result_shows_the_noise_the_states_and_the_pitch(rng):
    (_, noisy, noise), model = noisy_clip(), jaxhmm.load("logmax-16k")
    enhance = partial(jaxhmm.enhance, speech=model, rate=16000, max_attenuation=35.0)  # as `--plot` has compiled it
    result = enhance(noisy[:, None])
    np.testing.assert_allclose(result.posteriors.sum(1), 1, atol=1e-4)
    assert abs(10 * np.log10(np.median(result.noise_track) / noise.var())) < 4
    voiced = np.asarray(result.pitch_posteriors)[:, :-1]
    assert 70 < np.median(PITCHES[voiced.argmax(1)][voiced.sum(1) > 0.5]) < 130  # the reader's voice is low

    hiss = 0.01 * rng.standard_normal(len(noisy), np.float32)
    assert enhance(hiss[:, None]).pitch_posteriors[:, -1].mean() > 0.9
    time = np.arange(len(noisy), dtype=np.float32) / 16000
    tone = (abs(time - 1.5) < 0.5) * sum(np.sin(2 * np.pi * 200 * k * time) / k for k in range(1, 12))
    during = enhance((hiss + tone / 10)[:, None]).pitch_posteriors[70:115, :-1]
    assert during[:, abs(PITCHES / 200 - 1) < 0.04].sum(1).mean() > 0.8
