import jax
import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

from jaxhmm import markov


def tiny_chain(seed, zeros):
    rng = np.random.default_rng(seed)
    initial, transitions = rng.dirichlet(np.ones(3)), rng.dirichlet(np.ones(3), 3)
    if zeros:
        initial, transitions = np.array([1.0, 0, 0]), np.triu(transitions)
    return (initial, transitions / transitions.sum(1, keepdims=True), rng.normal(size=(6, 3)) * [1, 3, 300][seed % 3])


CHAINS = pytest.mark.parametrize("chain", [tiny_chain(seed, zeros) for seed in range(6) for zeros in (False, True)])


@CHAINS
def test_equals_path_enumeration(x64, chain):
    paths, joint = oracles.all_paths(*chain)
    chances, visits = special.softmax(joint), np.eye(3)[paths]
    smoothed, decoded = markov.smooth(*chain), markov.viterbi(*chain)
    assert_allclose(smoothed.log_likelihood, special.logsumexp(joint), rtol=1e-12)
    assert_allclose(smoothed.posteriors, np.einsum("p,pts->ts", chances, visits), atol=1e-11)
    assert_allclose(
        smoothed.transition_counts, np.einsum("p,pta,ptb->ab", chances, visits[:, :-1], visits[:, 1:]), atol=1e-11
    )
    assert_array_equal(decoded.path, paths[joint.argmax()])
    assert_allclose(decoded.log_probability, joint.max(), rtol=1e-12)
    for t in range(6):
        paths, joint = oracles.all_paths(*chain[:2], chain[2][: t + 1])
        assert_allclose(markov.filter(*chain).beliefs[t], special.softmax(joint) @ np.eye(3)[paths[:, -1]], atol=1e-11)
        assert markov.viterbi_online(*chain).path[t] == paths[joint.argmax(), -1]


@jax.jit
def gradients(*chain):
    return [
        jax.grad(lambda *chain, run=run: run(*chain)[1], argnums=(1, 2))(*chain)
        for run in (markov.smooth, markov.filter, markov.viterbi)
    ]


@CHAINS
def test_gradient_of_the_likelihood_is_the_posteriors(x64, chain):
    smoothed, (*soft, (_, hard)) = markov.smooth(*chain), gradients(*chain)
    for by_transitions, by_scores in soft:
        assert_allclose(by_scores, smoothed.posteriors, atol=1e-10)
        assert_allclose(by_transitions * chain[1], smoothed.transition_counts, atol=1e-10)
    assert_allclose(hard, np.eye(3)[markov.viterbi(*chain).path])


@pytest.mark.parametrize("zeros", [False, True])
def test_sampled_paths_follow_the_posterior(zeros):
    chain = tiny_chain(0, zeros)
    _, joint = oracles.all_paths(*chain)
    draws = jax.vmap(lambda key: markov.sample_path(key, *chain))(jax.random.split(jax.random.key(0), 100_000))
    counts = np.bincount(np.ravel_multi_index(np.asarray(draws).T, (3,) * 6), minlength=len(joint))
    expected = special.softmax(joint) * len(draws)
    assert (abs(counts - expected) <= 5 * np.sqrt(expected) + 2 * (expected > 0)).all()


@pytest.mark.parametrize("zeros", [False, True])
def test_padding_and_packing_change_nothing(x64, zeros):
    initial, transitions, scores = tiny_chain(1, zeros)
    parts = [scores[:2], scores[2:]]
    packed = np.vstack([scores, np.full((3, 3), np.nan)]), np.arange(9) < 6
    smoothed = markov.smooth(initial, transitions, *packed, starts=np.arange(9) == 2)
    alone = [markov.smooth(initial, transitions, part) for part in parts]
    assert_allclose(
        smoothed.posteriors, np.vstack([*(part.posteriors for part in alone), np.zeros((3, 3))]), atol=1e-12
    )
    for name in ("log_likelihood", "initial_counts", "transition_counts"):
        assert_allclose(getattr(smoothed, name), sum(getattr(part, name) for part in alone), atol=1e-12)
    decoded = markov.viterbi(initial, transitions, *packed, starts=np.arange(9) == 2)
    best = [oracles.viterbi(initial, transitions, part) for part in parts]
    assert_array_equal(decoded.path[:6], np.concatenate([path for _, path in best]))
    assert_allclose(decoded.log_probability, sum(total for total, _ in best))


def test_a_masked_frame_inside_a_sequence_is_unobserved(x64):
    initial, transitions, scores = tiny_chain(1, False)
    mask = np.arange(6) != 2
    expected, total = oracles.forward_backward(initial, transitions, scores * mask[:, None])
    smoothed = markov.smooth(initial, transitions, scores, mask)
    assert_allclose(smoothed.posteriors, expected * mask[:, None], atol=1e-12)
    assert_allclose(smoothed.log_likelihood, total)


def long_chain(states, left_to_right=False):
    rng = np.random.default_rng(0)
    scores = (-600 + 4 * rng.normal(size=(75_000, states))).astype(np.float32)
    if not left_to_right:
        return rng.dirichlet(np.ones(states)), rng.dirichlet(np.ones(states), states), scores
    transitions = 0.9 * np.eye(states) + 0.1 * np.eye(states, k=1)
    transitions[-1, -1] = 1
    scores[:3, -1] += 500  # best by far, and out of reach
    scores[200:400, 0] += 50  # and a state that fell far behind, but must not be forgotten
    return np.eye(states)[0], transitions, scores


@pytest.mark.parametrize("chain", [long_chain(5), long_chain(8), long_chain(40), long_chain(5, left_to_right=True)])
def test_float32_matches_hmmlearn_on_long_sequences(chain):
    expected, total = oracles.forward_backward(*chain)
    smoothed = markov.smooth(*chain)
    assert smoothed.posteriors.dtype == np.float32
    assert abs(smoothed.posteriors - expected).max() < 1e-3
    assert_allclose(smoothed.log_likelihood, total, rtol=2e-6)
    assert np.mean(markov.viterbi(*chain).path != oracles.viterbi(*chain)[1]) < 1e-3


def test_lanes_are_exact_whether_or_not_the_chain_forgets(x64):
    rng = np.random.default_rng(0)
    initial, transitions = rng.dirichlet(np.ones(3)), 0.999 * np.eye(3) + 0.001 * rng.dirichlet(np.ones(3), 3)
    # Strong evidence, evidence too weak to forget by, and stretches of both.
    strength = np.array([np.full(6001, 9), np.full(6001, 0.02), np.where(np.arange(6001) // 700 % 2, 9, 0.02)])
    tables, starts = strength[..., None] * rng.normal(size=(3, 6001, 3)), np.arange(6001) == 2500

    def infer(scores):
        slope = jax.grad(lambda scores: markov.filter(initial, transitions, scores, starts=starts).log_likelihood)
        return *(run(initial, transitions, scores, starts=starts) for run in (markov.smooth, markov.viterbi)), slope(
            scores
        )

    smoothed, decoded, slopes = jax.jit(jax.vmap(infer))(tables)
    for row, scores in enumerate(tables):
        parts = [(initial, transitions, part) for part in np.split(scores, [2500])]
        posteriors, totals = zip(*(oracles.forward_backward(*part) for part in parts), strict=True)
        assert_allclose(smoothed.posteriors[row], np.vstack(posteriors), atol=1e-8)
        assert_allclose(slopes[row], np.vstack(posteriors), atol=1e-8)
        assert_allclose(smoothed.log_likelihood[row], sum(totals), rtol=1e-11)
        assert_array_equal(decoded.path[row], np.concatenate([oracles.viterbi(*part)[1] for part in parts]))


@pytest.mark.parametrize("zeros", [False, True])
def test_an_impossible_frame_gives_minus_infinity_and_no_nan(zeros):
    initial, transitions, scores = tiny_chain(0, zeros)
    scores[3] = -np.inf
    smoothed = markov.smooth(initial, transitions, scores)
    assert smoothed.log_likelihood == markov.viterbi(initial, transitions, scores).log_probability == -np.inf
    assert np.isfinite(smoothed.posteriors).all()


def test_wrong_shapes_are_named():
    initial, transitions, scores = tiny_chain(0, False)
    with pytest.raises(ValueError, match=r"scores \[time, state\]"):
        markov.smooth(initial, transitions, scores.T)
    with pytest.raises(ValueError, match="mask must have shape"):
        markov.viterbi(initial, transitions, scores, np.ones(2, bool))
