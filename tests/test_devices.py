"""Accelerators, several devices and several processes, without the hardware."""

import os
import socket
import subprocess
import sys
import time
from functools import partial

import jax
import numpy as np
import pytest
import soundfile
from helpers import (
    SMALL,
    agreement_db,
    assert_lowers_for_accelerators,
    assert_refused,
    noisy_clip,
    random_model,
    run,
)
from numpy.testing import assert_allclose

import jaxhmm
from jaxhmm.denoising import running
from jaxhmm.denoising.plan import Plan
from jaxhmm.training import sharding

CLEAN, NOISY, NOISE = noisy_clip()


@pytest.mark.parametrize("method", ["logmax", "map"])
def test_a_batch_equals_a_loop_as_an_accelerator_runs_it(method, monkeypatch):
    recordings = [NOISY[:9000] * 1e-3, NOISY, np.zeros(0), (NOISY[5000:] * 2**15).astype(np.int16)]
    expected = [jaxhmm.denoise(audio, 16000, method=method) for audio in recordings]
    for on_cpu in (True, False):
        monkeypatch.setattr(running, "on_cpu", lambda on_cpu=on_cpu: on_cpu)
        for alone, batched in zip(expected, jaxhmm.denoise_batch(recordings, 16000, method=method), strict=True):
            assert (batched.shape, batched.dtype) == (alone.shape, alone.dtype)
            assert len(alone) == 0 or agreement_db(alone, batched) > 60


@pytest.mark.parametrize(("algorithm", "density"), [("baum", "exact"), ("segmental", "autocorrelation")])
def test_training_lowers_for_accelerators(algorithm, density, monkeypatch):
    monkeypatch.setattr(sharding, "on_cpu", lambda: False)
    batch = jaxhmm.make_batch(np.ones((2, 333)), SMALL)
    assert_lowers_for_accelerators(
        partial(jaxhmm.em_step, algorithm=algorithm, density=density), random_model(0), batch
    )


def test_a_long_chain_and_batched_blocks_lower_for_accelerators():
    chain = np.full(40, 0.025), np.full((40, 40), 0.025), np.zeros((70_000, 40))
    assert_lowers_for_accelerators(lambda *chain: (jaxhmm.markov.smooth(*chain), jaxhmm.markov.viterbi(*chain)), *chain)
    plan = Plan(jaxhmm.load("logmax-16k"), None, jaxhmm.LogMax(), None, 20.0)
    assert_lowers_for_accelerators(partial(running.enhance_blocks, rate=48000), np.ones((4, 9000, 2)), plan)


OPTIONS = ["--recipe", "ar-16k", "--states", "3", "--mixtures", "2", "--order", "6", "--codewords", "4"]


@pytest.fixture
def corpus(tmp_path):
    (folder := tmp_path / "speech").mkdir()
    for index in range(3):
        # Long enough to fill several rows, so that every device has work.
        soundfile.write(folder / f"{index}.wav", np.tile(jaxhmm.clips.clip(index), 4), 16000)
    return folder


def start(corpus, model, *options, devices=1):
    command = [sys.executable, "-m", "jaxhmm", "train", corpus, "-o", model, *OPTIONS, *options]
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": str(devices), "JAX_PLATFORMS": "cpu", "JAX_ENABLE_X64": "1"}
    return subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)


def start_two(corpus, model, *options, devices=1):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    parts = ("1/2", "2/2")
    return [start(corpus, model, *options, "--coordinator", address, "--part", k, devices=devices) for k in parts]


def finish(processes):
    try:
        return [(process.communicate(timeout=150)[1], process.returncode) for process in processes]
    finally:
        for process in processes:
            process.kill()


def test_two_processes_of_three_devices_train_the_model_that_one_device_does(x64, corpus, tmp_path):
    # In float32, rounding moves a frame to another cell of the quantiser, and the runs part.
    outcomes = finish(start_two(corpus, tmp_path / "shared", "--max-iterations", "4", devices=3))
    assert [code for _, code in outcomes] == [0, 0], outcomes
    assert run("train", corpus, "-o", tmp_path / "alone", *OPTIONS, "--max-iterations", 4).code == 0
    shared, alone = (jaxhmm.load(tmp_path / name) for name in ("shared", "alone"))
    jax.tree.map(lambda found, expected: assert_allclose(found, expected, atol=1e-7), shared, alone)


def test_a_lost_process_ends_in_an_error_and_a_usable_checkpoint(x64, corpus, tmp_path):
    model, checkpoint = tmp_path / "model", tmp_path / "model.checkpoint"
    first, second = start_two(corpus, model, "--max-iterations", "4")
    while not checkpoint.exists() and first.poll() is None:
        time.sleep(0.05)
    second.kill()
    (message, code), _ = finish([first, second])
    assert code == 1
    assert "another process was lost" in message
    assert not model.exists()
    resumed = run("train", corpus, "-o", model, *OPTIONS, "--max-iterations", 4)
    assert (resumed.code, "resuming" in resumed.err) == (0, True)


def test_processes_split_a_folder_between_them(tmp_path):
    (folder := tmp_path / "in").mkdir()
    for name in "abc":
        soundfile.write(folder / f"{name}.wav", NOISY, 16000)
    written = []
    for part in ("2/2", "1/2"):
        assert run("denoise", folder, "-o", tmp_path / "out", "--part", part).code == 0
        written.append(sorted(path.stem for path in (tmp_path / "out").iterdir()))
    assert written == [["b"], ["a", "b", "c"]]
    assert_refused(run("denoise", folder, "-o", tmp_path / "out", "--part", "0/2"), "K from 1 to N")
    assert_refused(run("train", folder, "-o", tmp_path / "model", "--part", "1/2"), "--coordinator")
