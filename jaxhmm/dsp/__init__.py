"""Frames, spectra, all-pole models and levels. Nothing here knows about hidden Markov models."""
