"""Tables 1 to 5 of the CMAP paper, and its choice of centroid: white noise, at 16 kHz."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from jaxhmm.clips import Waveform
from jaxhmm.dsp import ar
from jaxhmm.estimators.base import Estimator
from jaxhmm.estimators.cmap import CMAP
from jaxhmm.estimators.iwf import IWF
from jaxhmm.estimators.map import MAP
from jaxhmm.estimators.methods import Method, as_estimator
from jaxhmm.estimators.mmse import MMSE
from jaxhmm.experiments.report import interval, table
from jaxhmm.experiments.trials import Trial, run_trial
from jaxhmm.models.arhmm import ARHMM
from jaxhmm.training.loop import Progress, train
from jaxhmm.training.recipes import RECIPES

RECIPE, NOISE_ORDER = RECIPES["ar-16k"], 10

# The paper's figures. Table 1: SNR gain at iterations 1 to 4. Tables 3 to 5: SNR and IS of each method.
PAPER_1 = {
    (5, 5): (3.45, 4.33, 4.64, 3.96),
    (6, 16): (3.57, 4.54, 4.88, 4.37),
    (6, 8): (3.51, 4.46, 4.78, 4.25),
    (8, 12): (3.53, 4.55, 5.09, 4.42),
    (8, 6): (3.47, 4.49, 4.86, 3.92),
    (8, 2): (3.19, 4.32, 4.58, 4.07),
}
PAPER_2 = {"female": (7.54, 6.27, 5.09, 4.08), "male": (7.85, 6.47, 5.26, 4.22)}
PAPER_3_4 = {
    0: {"female": ((6.96, 1.89), (6.96, 1.74)), "male": ((7.97, 1.79), (8.21, 1.27))},
    5: {"female": ((10.49, 1.11), (10.62, 0.95)), "male": ((11.41, 1.08), (11.62, 0.78))},
}
PAPER_5 = {0: ((7.93, 0.54), (7.25, 0.84)), 5: ((11.43, 0.39), (10.47, 0.56))}
SCORES = ["SNR, dB", "paper", "IS with gains", "IS of shapes", "paper's IS"]


def _comparison(label: str, trials: Mapping[str, Trial], paper: Sequence[tuple[object, object]]) -> list[list[object]]:
    """Rows for two methods, and for their paired difference."""
    scores = {
        name: np.array([trial.snr, trial.itakura_saito(True), trial.itakura_saito(False)])
        for name, trial in trials.items()
    }
    first, second = scores.values()
    rows = []
    for (name, values), (snr, distortion) in zip(
        [*scores.items(), ("difference", second - first)], [*paper, ("", "")], strict=True
    ):
        rows.append([label, name, interval(values[0]), snr, interval(values[1]), interval(values[2]), distortion])
    return rows


class CmapPaper:
    """`test` groups the utterances as "female" and "male", or as "all" if that is not known.

    A `model`, if given, stands in for the one of 8 states and 12 mixtures that would be trained.
    """

    rate = RECIPE.framing.rate

    def __init__(
        self, training: Sequence[Waveform], test: Mapping[str, Sequence[Waveform]], model: ARHMM | None = None
    ) -> None:
        self.training, self.test, self._given = training, test, model
        self.everyone = [utterance for group in test.values() for utterance in group]

    @cached_property
    def model(self) -> ARHMM:
        return self._given or train(self.training, RECIPE)

    def _trial(
        self, group: str | None, snr_db: float, estimator: Estimator, model: ARHMM | None = None, oracle: bool = False
    ) -> Trial:
        utterances = self.everyone if group is None else self.test[group]
        size = max(map(len, self.everyone))
        return run_trial(utterances, snr_db, model or self.model, estimator, NOISE_ORDER, size, oracle)

    def table_1(self) -> str:
        group, rows = "female" if "female" in self.test else next(iter(self.test)), []
        for (states, mixtures), paper in PAPER_1.items():
            recipe = replace(RECIPE, states=states, mixtures=mixtures)
            model = self.model if recipe == RECIPE else train(self.training, replace(recipe, codewords=0))
            gains = [self._trial(group, 10, MAP(count), model).snr - 10 for count in range(1, 6)]
            rows.append([f"{states} x {mixtures}", *map(interval, gains), " / ".join(f"{gain:.2f}" for gain in paper)])
        headings = ["M x L", "Iteration 1", "2", "3", "4", "5", "paper, 1 to 4"]
        return table(f"Table 1: SNR gain of MAP in dB at 10 dB in, {group} speakers", headings, rows)

    def table_2(self, *others: Method) -> str:
        """Make Table 2, with a row for each of the `others` too."""
        levels, rows = (0, 5, 10, 15), list[list[object]]()
        for group in self.test:
            for estimator in map(as_estimator, (MAP, CMAP, MMSE, *others)):
                gains = (self._trial(group, snr_db, estimator).snr - snr_db for snr_db in levels)
                rows.append([group, type(estimator).__name__, *map(interval, gains)])
            rows += [[group, "paper's MAP", *PAPER_2[group]]] if group in PAPER_2 else []
        headings = ["Speakers", "Method", *(f"{snr_db} dB in" for snr_db in levels)]
        return table("Table 2: SNR gain in dB, 8 x 12, each method at its default", headings, rows)

    def _map_against_cmap(self, number: int, snr_db: int) -> str:
        rows = []
        for group in self.test:
            trials = {
                type(method).__name__: self._trial(group, snr_db, method, oracle=True) for method in (MAP(), CMAP())
            }
            rows += _comparison(group, trials, PAPER_3_4[snr_db].get(group, 2 * [("", "")]))
        return table(
            f"Table {number}: MAP and CMAP at {snr_db} dB in, each at its best iteration",
            ["Speakers", "Method", *SCORES],
            rows,
        )

    def table_3(self) -> str:
        return self._map_against_cmap(3, 0)

    def table_4(self) -> str:
        return self._map_against_cmap(4, 5)

    def table_5(self) -> str:
        bounds: dict[str, Estimator] = {"CL-IWF": IWF(clean_encoded=True), "CL-CMAP": CMAP(clean_encoded=True)}
        rows = []
        for snr_db, paper in PAPER_5.items():
            trials = {name: self._trial(None, snr_db, bound, oracle=True) for name, bound in bounds.items()}
            rows += _comparison(str(snr_db), trials, paper[::-1])
        return table(
            "Table 5: codewords chosen from the clean speech, each method at its best iteration",
            ["dB in", "Method", *SCORES],
            rows,
        )

    def table_centroids(self) -> str:
        after_baum = Progress("baum", 1, np.nan, True, self.model)
        averaged = train(self.training, replace(RECIPE, centroid="lpc", max_iterations=100), resume=after_baum)
        rows = []
        for name, model in (("Mean autocorrelation", self.model), ("Mean LPC vector (the paper's)", averaged)):
            assert model.codebook is not None
            unstable = int(np.sum(~ar.is_stable(model.codebook)))
            trials = [self._trial(None, 5, estimator, model) for estimator in (CMAP(), CMAP(clean_encoded=True))]
            rows.append(
                [
                    name,
                    unstable,
                    *(interval(score) for trial in trials for score in (trial.snr, trial.itakura_saito(False))),
                ]
            )
        headings = [
            "Centroid",
            "Unstable codewords",
            "CMAP: SNR, dB",
            "IS of shapes",
            "CL-CMAP: SNR, dB",
            "IS of shapes",
        ]
        return table("The codebook's centroid, at 5 dB in", headings, rows)
