"""Whether the default does harm on unusual input, made from a folder of pairs as for `benchmarks.quality`."""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
import soxr

import jaxhmm
from benchmarks.quality import read_pairs
from jaxhmm.experiments.report import table
from jaxhmm.metrics import pesq, stoi

SETTLE_SECONDS = 2


def changes(denoise, clean, noisy, rate, other, other_noise):
    """Each value is a score of the unusual case, less that of the usual one on the same samples."""
    usual = denoise(noisy, rate)
    reference = pesq(clean, usual, rate)
    loudest = np.argmax(abs(clean[: len(clean) // 3]))
    half = len(clean) // 2
    first = [denoise(noisy[:half], rate, noise=noise) for noise in ((noisy - clean)[half:], None)]
    narrow = [soxr.resample(audio, rate, 8000) for audio in (clean, noisy)]
    padded = [soxr.resample(audio, 8000, rate) for audio in narrow]
    joined, late = denoise(np.concatenate([other, noisy]), rate)[len(other) :], slice(SETTLE_SECONDS * rate, None)
    return {
        "Clean speech: level, dB": 20 * np.log10(denoise(clean, rate).std() / clean.std()),
        "50 dB quieter: PESQ": pesq(clean, denoise(noisy * 10**-2.5, rate) * 10**2.5, rate) - reference,
        "After 1 s of digital silence: PESQ": pesq(clean, denoise(np.pad(noisy, (rate, 0)), rate)[rate:], rate)
        - reference,
        "Given a sample of the noise: PESQ": pesq(clean, denoise(noisy, rate, noise=noisy - clean), rate) - reference,
        "The first half, given the noise of the second: PESQ": pesq(clean[:half], first[0], rate)
        - pesq(clean[:half], first[1], rate),
        "Given a sample of another noise: PESQ": pesq(clean, denoise(noisy, rate, noise=other_noise), rate) - reference,
        "Starting mid-word: PESQ": pesq(clean[loudest:], denoise(noisy[loudest:], rate), rate)
        - pesq(clean[loudest:], usual[loudest:], rate),
        "At 8 kHz, against the input: STOI": stoi(narrow[0], denoise(narrow[1], 8000), 8000) - stoi(*narrow, 8000),
        "Empty above 4 kHz, against the input: STOI": stoi(padded[0], denoise(padded[1], rate), rate)
        - stoi(*padded, rate),
        "After another speaker and noise: PESQ": pesq(clean, joined, rate) - reference,
        f"The same, from {SETTLE_SECONDS} s after the change: PESQ": pesq(clean[late], joined[late], rate)
        - pesq(clean[late], usual[late], rate),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default="logmax-16k")
    options = parser.parse_args()
    pairs, denoise = read_pairs(options.folder), partial(jaxhmm.denoise, model=jaxhmm.load(options.model))
    others = [pairs[index] for index in np.random.default_rng(0).permutation(len(pairs))]
    results = [
        changes(denoise, *pair, noisy, noisy - clean) for pair, (clean, noisy, _) in zip(pairs, others, strict=True)
    ]
    rows = [[case, f"{np.nanmean([result[case] for result in results]):+.3f}"] for case in results[0]]
    print(table(f"Means over {len(pairs)} pairs", ["Case", "Change"], rows))
