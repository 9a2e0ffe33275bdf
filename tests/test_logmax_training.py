import os
import subprocess
import sys
from dataclasses import replace

import jax
import numpy as np
import pytest
from helpers import noisy_clip

import jaxhmm
from jaxhmm.cli.checkpoints import Checkpoint
from jaxhmm.logmax.model import PITCHES, untrained
from jaxhmm.logmax.training import descent, loss, refine, wanted
from jaxhmm.logmax.training.mixtures import make_pool, mix

SPEECH = [jaxhmm.clips.clip(index) for index in range(3)]
RECIPE = jaxhmm.LogMaxRecipe(((1, 4),), steps=40, causal_steps=0, clips=2, clip_frames=64, pool=24, baum_clips=4)


def test_mixtures_are_seeded_finite_and_varied():
    recordings = wanted.Recordings(
        SPEECH, [np.ones(50), np.zeros(9)], [np.zeros(3)], [SPEECH[0][:700]], [np.ones(1), np.zeros(99)]
    )
    pool, again = (make_pool([0], recordings, 64 * 256, count) for count in (100, 20))
    jax.tree.map(lambda whole, few: np.testing.assert_array_equal(whole[:20], few), pool, again)
    draw = jax.jit(lambda pool: jax.lax.map(lambda key: mix(key, pool), jax.random.split(jax.random.key(0), 300)))
    assert all(np.isfinite(leaf).all() for leaf in draw(pool))
    mixtures = jax.device_get(draw(make_pool([0], wanted.Recordings(SPEECH), 64 * 256, 100)))
    assert 0.02 < (mixtures.clean == mixtures.noisy).all(1).mean() < 0.15
    assert 0.15 < mixtures.sample_psd.any(1).mean() < 0.35
    assert 0.01 < (mixtures.weights == 0).any(1).mean() < 0.1


def test_speech_alone_still_gives_songs_rooms_and_quiet_talkers_to_keep(monkeypatch):
    def lasting(kind):
        """The share of the time in which a clip is within 10 dB of its mean power, and the range of its weights."""
        monkeypatch.setattr(wanted, "KINDS", {kind: 1.0})
        clips = [wanted.wanted(np.random.default_rng(seed), wanted.Recordings(SPEECH), 320 * 256) for seed in range(12)]
        powers = np.array([np.mean(clip.sound.reshape(-1, 512) ** 2, axis=1) for clip in clips])
        return (powers > 0.1 * powers.mean(1, keepdims=True)).mean(), np.median(
            [np.ptp(clip.weights) for clip in clips]
        )

    speech, flat = lasting("speech")
    assert all(lasting(kind)[0] > speech + 0.05 for kind in ("singing", "music", "room"))
    assert flat == 0 < lasting("step")[1]


def test_pitch_labels_are_those_of_a_known_tone_and_of_noise():
    time = np.arange(4096) / 16000
    tone = sum(np.sin(2 * np.pi * 150 * k * time) / k for k in range(1, 9))
    label = jax.jit(loss.pitch_labels)
    voiced, unvoiced = (label(x, np.full(17, 99.0))[1:-1] for x in (tone, np.random.default_rng(0).normal(size=4096)))
    assert np.allclose(PITCHES[np.flatnonzero(voiced.any(0))], 150, rtol=0.04)
    assert np.flatnonzero(unvoiced.any(0)).tolist() == [len(PITCHES)]


def test_the_penalties_count_only_erased_sound_and_noise_in_pauses():
    clean, noise = np.repeat([1e4, 0], loss.QUARTER), np.ones(2 * loss.QUARTER)
    estimates = clean + 1e-4 * noise, clean / 10, clean + noise / 10
    erasure, pause = jax.jit(loss.erasure_loss), jax.jit(loss.pause_loss)
    assert [erasure(clean, each, noise) > 0 for each in estimates] == [False, True, False]
    assert [pause(clean, each, noise) > 0 for each in estimates] == [False, False, True]


def test_the_causal_loss_has_a_gradient_for_every_parameter():
    tuning, pool = untrained(((1, 2),)), make_pool([0], wanted.Recordings(SPEECH), 64 * 256, 2)
    _, gradient = jax.eval_shape(lambda: descent._clip_gradient(tuning, pool, jax.random.key(0), True, 1.0))
    assert jax.tree.map(lambda leaf: leaf.shape, gradient) == jax.tree.map(np.shape, tuning)


def test_one_round_in_three_has_whole_clips():
    seeds = [[0, 0, first] for first in range(0, 400, 100)]
    pools = refine._pools(wanted.Recordings(SPEECH), replace(RECIPE, pool=1), seeds)
    assert [pool.wanted.sound.shape[1] // 256 for pool in pools] == [64, 32, 32, 64]


@pytest.mark.parametrize(("slope", "expected"), [(0.01, [0.03, 0.04]), (1e3, [0.18, 0.24]), (np.nan, [0, 0])])
def test_no_clip_rules_a_step(monkeypatch, slope, expected):
    monkeypatch.setattr(descent, "clip_loss", lambda tuning, slope, *_: slope * (3 * tuning[0] + 4 * tuning[1]))
    np.testing.assert_allclose(descent._gradient.__wrapped__((0.0, 0.0), slope, False, 1.0)[1], expected, rtol=1e-6)


def test_refinement_learns_and_resumes_from_a_checkpoint_to_the_same_model(tmp_path, monkeypatch):
    monkeypatch.setattr(refine, "ROUND", 20)
    monkeypatch.setattr(refine, "WHOLE_EVERY", 1)  # one length to compile
    history, checkpoint, (clean, noisy, _) = [], Checkpoint(tmp_path / "run", "this"), noisy_clip()
    first = jaxhmm.train_logmax(SPEECH, [], replace(RECIPE, steps=0))
    model = jaxhmm.train_logmax(SPEECH, [], RECIPE, progress=history.append)
    held_out = jax.device_put(make_pool([9], wanted.Recordings(SPEECH), 64 * 256, RECIPE.pool))
    before, after = (
        np.mean(
            [
                descent._clip_gradient(each.offline, held_out, jax.random.key(seed), causal=False, keeping=4.0)[0]
                for seed in range(40)
            ]
        )
        for each in (first, model)
    )
    assert after < before - 0.1

    checkpoint.write(history[0])
    resume = checkpoint.read(refine.Refinement, lambda model: refine.OPTIMISER.init(model.offline))
    jax.tree.map(np.testing.assert_array_equal, jaxhmm.train_logmax(SPEECH, [], RECIPE, resume=resume), model)

    tuned = jaxhmm.train_logmax(SPEECH, [noisy - clean], replace(RECIPE, steps=5), start=model)
    assert 0 < abs(tuned.offline.passes[0].means - model.offline.passes[0].means).max() < 0.1


SHARDED = """
import jax, numpy as np, jaxhmm
from jaxhmm.logmax.model import untrained
from jaxhmm.logmax.training import descent, mixtures, wanted

# A cheap loss of the same signature: what is tested is how clips are shared out and gradients summed.
descent.clip_loss = lambda tuning, mixture, *_: ((tuning.filter.floor - mixture.noisy[:257]) ** 2).mean()
descent.mix = lambda key, pool: mixtures.Mixture(0, jax.random.uniform(key, (257,)) + pool.noises[0, 0], 0, 0, 0, 0)
tuning, pool = untrained(((1, 2),)), mixtures.make_pool([0], wanted.Recordings([jaxhmm.clips.clip()]), 8192, 2)
arguments = tuning, descent.OPTIMISER.init(tuning), pool, jax.random.split(jax.random.key(0), (3, 4)), np.full(3, 0.1)
arguments += (jax.tree.map(np.ones_like, tuning),)
shared = descent.descend(*arguments, True, 1.0)
jax.local_device_count = lambda: 1
alone = descent.descend(*arguments, True, 1.0)
assert abs(shared[0].filter.floor - tuning.filter.floor).min() > 0.1
jax.tree.map(lambda *pair: np.testing.assert_allclose(*pair, rtol=1e-4, atol=1e-7), shared, alone)
"""


@pytest.mark.cluster
def test_three_devices_take_the_steps_that_one_does():
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "3", "JAX_PLATFORMS": "cpu"}
    subprocess.run([sys.executable, "-c", SHARDED], env=environment, check=True, timeout=200)


def test_silence_is_refused():
    with pytest.raises(ValueError, match="silent"):
        jaxhmm.train_logmax([np.zeros(100)], [], RECIPE)
