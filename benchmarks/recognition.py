"""Whisper's word errors after denoising, on a folder of pairs as for `benchmarks.quality`.

The reference is Whisper's own transcript of each clean recording. It needs torch, transformers and jiwer.
"""

import argparse
from functools import partial
from pathlib import Path

import jiwer
from transformers import WhisperForConditionalGeneration, WhisperProcessor

import jaxhmm
from benchmarks.quality import read_pairs
from jaxhmm.experiments.report import table

NAME, AT_ONCE = "openai/whisper-base", 8


def transcribe(processor, whisper, recordings):
    texts = []
    for start in range(0, len(recordings), AT_ONCE):
        features = processor(recordings[start : start + AT_ONCE], sampling_rate=16000, return_tensors="pt")
        tokens = whisper.generate(features.input_features, language="en", max_new_tokens=60)
        texts += processor.batch_decode(tokens, skip_special_tokens=True)
    return [processor.tokenizer.basic_normalize(text) for text in texts]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="of recordings at 16 kHz")
    parser.add_argument("--model", default="logmax-16k", help="the log-max model")
    options = parser.parse_args()
    listen = partial(
        transcribe, WhisperProcessor.from_pretrained(NAME), WhisperForConditionalGeneration.from_pretrained(NAME)
    )
    clean, noisy, _ = map(list, zip(*read_pairs(options.folder), strict=True))
    inputs = {"The noisy recordings": noisy}
    denoised = partial(jaxhmm.denoise_batch, noisy, 16000, model=options.model)
    inputs |= {f"Limited to {dB} dB": denoised(max_attenuation=dB) for dB in (35, 10)}
    reference = listen(clean)
    rows = [[name, f"{jiwer.wer(reference, listen(audio)):.1%}"] for name, audio in inputs.items()]
    print(table(f"{NAME} on {len(clean)} recordings", ["Input", "Word errors"], rows))
