"""Figures as Markdown."""

from collections.abc import Sequence

from scipy import stats

from jaxhmm.experiments.trials import PerUtterance


def table(title: str, headings: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return f"### {title}\n\n" + "".join("| " + " | ".join(map(str, line)) + " |\n" for line in lines)


def number(value: float, decimals: int = 2) -> str:
    """Write a value with so many decimals, or with two digits and an exponent if it is huge."""
    return f"{value:.{decimals}f}" if abs(value) < 1e4 else f"{value:.1e}"


def interval(values: PerUtterance) -> str:
    """The mean, with the half-width of its 95% Student interval over utterances."""
    if len(values) < 2:
        return number(values.mean())
    return f"{number(values.mean())} ± {number(stats.t.ppf(0.975, len(values) - 1) * stats.sem(values))}"


def spread(values: PerUtterance) -> str:
    """The minimum, the mean and the maximum."""
    return f"{values.min():.2f} / {values.mean():.2f} / {values.max():.2f}"
