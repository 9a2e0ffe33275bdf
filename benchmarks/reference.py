"""The papers' algorithms in vectorised NumPy and hmmlearn, as a careful user would write them.

They use jaxhmm's own shortcuts: float32, residuals from spectra, matrix products, and the scaled recursions.
"""

import numpy as np
from hmmlearn import _hmmc
from scipy import fft, linalg


def bin_weights(num_bins):
    weights = np.full(num_bins, 1 / (num_bins - 1), np.float32)
    weights[[0, -1]] /= 2
    return weights


def responses(coefficients, num_bins):
    return (abs(fft.rfft(coefficients.reshape(-1, coefficients.shape[-1]), 2 * num_bins - 2)) ** 2).astype(np.float32)


def weigh(model, scores, edges=None):
    """Return the weights [time, component], the likelihood, and with the `edges` of utterances their counts."""
    top = scores.max(1, keepdims=True)
    components = np.exp(scores - top) * model.weights.ravel()
    states = components @ np.repeat(np.eye(model.num_states, dtype=np.float32), model.num_mixtures, axis=0) + 1e-37
    initial, transitions = model.initial.astype(float), model.transitions.astype(float)
    total, posteriors, firsts, counts = top.sum(dtype=float), [], 0, 0
    for likelihoods in np.split(states.astype(float), [] if edges is None else edges):
        log_sum, forward, scaling = _hmmc.forward_scaling(initial, transitions, likelihoods)
        backward = _hmmc.backward_scaling(initial, transitions, likelihoods, scaling)
        posteriors.append(forward * backward / scaling[:, None])
        total += log_sum
        if edges is not None:
            firsts += posteriors[-1][0]
            counts += transitions * (forward[:-1].T @ (likelihoods * backward)[1:])
    shares = (np.concatenate(posteriors) / states).astype(np.float32)
    return components * np.repeat(shares, model.num_mixtures, axis=1), total, firsts, counts


def baum_step(model, power, edges):
    """`power` [time, bin] holds the utterances end to end. Returns the likelihood and the new parameters."""
    weights, variances = bin_weights(power.shape[1]), model.variances.ravel()
    table = responses(model.coefficients, len(weights)) * weights / variances[:, None]
    scores = -model.framing.length / 2 * (np.log(2 * np.pi * variances) + power @ table.T)
    q, total, firsts, counts = weigh(model, scores, edges)
    occupancy = q.sum(0) + 1e-30
    lags = fft.irfft(q.T @ power / occupancy[:, None])[:, : model.order + 1].astype(float)
    lags[:, 0] = lags[:, 0] * (1 + 1e-5) + 1e-30
    filters = np.array([-linalg.solve_toeplitz(r[:-1], r[1:]) for r in lags])
    mixtures = occupancy.reshape(model.weights.shape)
    probabilities = [rows / rows.sum(-1, keepdims=True) for rows in (firsts, counts, mixtures)]
    return total, *probabilities, filters, lags[:, 0] + (filters * lags[:, 1:]).sum(1)


def enhance(noisy, model, noise, iterations, first_gain, floor, constrained):
    """MAP, gain-adapted if the model is, or CMAP, for speech at the model's level."""
    length, hop, taper = model.framing.length, model.framing.hop, model.framing.taper.astype(np.float32)
    padded = np.pad(noisy, (hop, hop + -len(noisy) % hop))
    frames = np.lib.stride_tricks.sliding_window_view(padded, length)[::hop] * taper
    spectra = fft.rfft(frames, 2 * length, workers=-1)
    power = (spectra.real**2 + spectra.imag**2) / length
    weights, variances = bin_weights(length + 1), model.variances.ravel()
    precisions = responses(model.coefficients, length + 1) / variances[:, None]
    table, noise_psd = (precisions * weights).T, noise.variances.ravel() / responses(noise.coefficients, length + 1)
    codebook = responses(model.codebook, length + 1) if constrained else None

    estimate, gains = (
        power,
        first_gain * (power @ table).min(1, keepdims=True) if model.gain_normalised else np.float32(1),
    )
    for _ in range(iterations):
        q, *_ = weigh(model, -length / 2 * (np.log(gains) + np.log(variances) + estimate @ table / gains))
        precision = q @ precisions
        filters = gains / (gains + noise_psd * precision)
        if floor:
            np.maximum(filters, floor, out=filters)
        estimate = filters * filters * power
        if model.gain_normalised:
            gains = np.maximum((estimate * precision) @ weights, 1e-12)[:, None]
        if constrained:
            inverse_snr = (noise_psd * codebook)[(estimate @ (codebook * weights).T).argmin(1)]
            filters = 1 - inverse_snr / (gains + (1 + floor) * inverse_snr)
            estimate = filters * filters * power

    parts = fft.irfft(spectra * filters, workers=-1).reshape(len(frames), 4, hop)
    hops = np.zeros((len(frames) + 3, hop), np.float32)
    for offset, part in enumerate((3, 0, 1, 2)):
        hops[offset : offset + len(frames)] += parts[:, part]
    return hops.ravel()[length:][: len(noisy)] / (taper[0] + taper[hop])
