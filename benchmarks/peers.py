"""Other denoisers, at their defaults, on mono float32, with their delay removed."""

import ctypes

import numpy as np
import soxr


def _undelayed(process, audio, block, delay):
    padded = np.pad(audio, (0, delay + -(len(audio) + delay) % block))
    return process(padded)[delay:][: len(audio)]


def webrtc(audio, rate):
    from pywebrtc_audio import NoiseSuppressor

    return _undelayed(NoiseSuppressor(sample_rate=rate).process, audio, rate // 100, 6 * rate // 1000)


def noisereduce(audio, rate):
    from noisereduce import reduce_noise

    return reduce_noise(y=audio, sr=rate)


class LiveRNNoise:
    """RNNoise's C library, on multiples of 10 ms at 48 kHz."""

    RATE, FRAME, DELAY = 48000, 480, 960

    def __init__(self):
        from pyrnnoise import rnnoise

        self.process, self.state = rnnoise.lib.rnnoise_process_frame, rnnoise.create()

    def push(self, chunk):
        frames = (chunk * 32768).astype(np.float32).reshape(-1, self.FRAME)
        for frame in frames:
            pointer = frame.ctypes.data_as(ctypes.POINTER(ctypes.c_float))
            self.process(self.state, pointer, pointer)
        return frames.ravel() / 32768


def rnnoise(audio, rate):
    live = LiveRNNoise()
    clean = _undelayed(live.push, soxr.resample(audio, rate, live.RATE), live.FRAME, live.DELAY)
    return np.resize(soxr.resample(clean, live.RATE, rate), len(audio))
