import subprocess
from importlib.resources import files

import numpy as np
import pytest
import soundfile

import jaxhmm
from corpus import download, sources
from corpus.__main__ import pieces, prepare


def test_only_the_chosen_clean_speech_is_fetched_and_prepared(tmp_path, monkeypatch):
    remote, speech = tmp_path / "someone" / "voices", jaxhmm.clips.clip(0)
    remote.mkdir(parents=True)
    hiss = np.random.default_rng(0).normal(size=len(speech) + 16000)
    for name, level in {"ann [1]": 1e-5, "ann 2": 0.02, "bob 1": 1e-5, "eve 1": 1e-5}.items():
        soundfile.write(remote / f"{name}.wav", np.pad(speech, 8000) + level * hiss, 16000, "FLOAT")
    config = tmp_path / "config"
    config.write_text(f'[url "{tmp_path.as_uri()}/"]\ninsteadOf = https://github.com/\n[user]\nname = a\nemail = a\n')
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(config))
    for command in ("init", "add .", "commit -m all", "rev-parse HEAD"):
        commit = subprocess.check_output(["git", *command.split()], cwd=remote, text=True).strip()
    monkeypatch.setitem(download.COMMITS, "someone/voices", commit)

    source = sources.Source("someone/voices", r"(?P<who>\w+) .*\.wav", but="eve", copies=3)
    prepared = list(prepare("speech", source, tmp_path / "downloads"))
    assert len(prepared) == 2 * 3
    assert all(abs(len(piece) - len(speech)) < 8000 for piece in prepared)
    assert len(list((tmp_path / "downloads").rglob("*.wav"))) == 3
    with pytest.raises(ValueError, match="no file"):
        download.download(source._replace(pattern="flac"), tmp_path / "downloads")


def test_short_sounds_are_joined_and_long_ones_cut():
    sounds = [np.ones(16000 * seconds) for seconds in (3, 3, 40, 3, 3, 3, 5, 2)]
    assert [len(piece) / 16000 for piece in pieces(sounds, alone=4)] == [20, 20, 15, 5]


def test_each_repository_is_pinned_and_credited():
    used = {source.repository for kind in sources.KINDS.values() for source in kind}
    credits = (files("jaxhmm") / "data" / "CREDITS.md").read_text()
    assert used == set(sources.COMMITS)
    assert not [name for name in used if name not in credits]
