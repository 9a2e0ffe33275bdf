"""Cutting recordings into blocks, on the host alone."""

from contextlib import nullcontext

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from jaxhmm import Context
from jaxhmm._runtime import compiling
from jaxhmm.denoising import blocks as cutting
from jaxhmm.denoising.blocks import blocks, survey
from jaxhmm.denoising.layout import Layout, choose_layout
from jaxhmm.devices import accelerator_forms

LOGMAX = Context(384, 384, grid=8, padding=True)


def test_own_samples_tile_the_recording_and_have_their_context(monkeypatch):
    monkeypatch.setattr(cutting, "SURVEY_VALUES", 64)
    rng = np.random.default_rng(0)
    for _ in range(100):
        length, lead, before, after, onset = rng.integers((1, 0, 0, 0, 0), (300, 8, 12, 12, 50))
        audio = np.pad(rng.normal(size=(length, 2)), ((onset, 0), (0, 0))).astype(np.float32)
        source = survey(np.split(audio, np.sort(rng.integers(0, len(audio), rng.integers(6)))), 8000, 2)
        assert (source.onset, source.peak) == (onset, abs(audio).max())
        position, padded = 0, np.pad(audio, ((lead, 40), (0, 0)))
        for block in blocks(source, Layout(40, before, after, 1), lead):
            row, factor = block.as_row()
            assert_array_equal(row * factor / source.scale, padded[block.start + lead :][:40])
            assert block.start + block.own.start == position
            assert position == 0 or block.own.start == before
            position = block.start + block.own.stop
            assert position == len(audio) or block.own.stop == 40 - after
        assert position == len(audio)


@pytest.mark.parametrize("device", [nullcontext, accelerator_forms])
def test_any_context_leaves_a_block_room_of_its_own(device):
    rng = np.random.default_rng(0)
    for _ in range(500):
        length, channels, hop, before, after, grid = np.int64([10**9, 33, 6144, 10**5, 10**5, 20] ** rng.random(6))
        with device():
            layout = choose_layout(length, channels, hop, Context(before, after, grid, rng.random() < 0.5))
        assert length <= layout.size or 4 * (layout.before + layout.after) <= 3 * layout.size
        assert layout.before >= before * hop
        assert layout.after >= after * hop
        assert layout.size % (grid * hop) == layout.before % (grid * hop) == layout.after % (grid * hop) == 0


def test_a_second_of_many_channels_is_hardly_padded():
    assert choose_layout(384_000, 32, 6144, LOGMAX).size < 1.1 * 384_000


@pytest.mark.parametrize("channels", [1, 8])
def test_under_a_fifth_of_the_work_on_an_hour_is_context(channels):
    layout = choose_layout(3600 * 16000, channels, 256, LOGMAX, staged=True)
    assert layout.count(3600 * 16000) * layout.size < 1.25 * 3600 * 16000


def test_an_option_that_xla_has_dropped_is_left_out(monkeypatch):
    monkeypatch.setattr(compiling, "BLOCK_OPTIONS", {"xla_cpu_gone": "1", "xla_disable_hlo_passes": "none"})
    assert compiling.block_options.__wrapped__() == {"xla_disable_hlo_passes": "none"}


def test_audio_that_shrinks_between_readings_is_refused():
    chunks = [np.ones((50, 1), np.float32)] * 2
    source = survey(chunks, 8000, 1)
    source.chunks.pop()
    with pytest.raises(ValueError, match="became shorter"):
        list(blocks(source, Layout(40, 4, 4, 1)))
