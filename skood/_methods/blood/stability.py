"""Tests of whether a link with the label differs between environments.

Real signal too can look different from site to site, in four ways. Each has a test that it passes:

- It has other units or another offset. Its correlation with the label is the same: `Sites.profile`.
- The patients differ. Among rows with the same value, the label's odds are the same: `spread`.
- A flag is recorded less often. Its rate falls by one factor in all classes: `is_thinned`.
- The labels are noisier, or the rows harder. All links shrink together: `Profile.slope_on`.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import chdtrc
from scipy.stats import chi2_contingency

from skood._fitting.weights import design_effect, effective_sample_size
from skood._inputs.data import Data

# Removing a stable feature does great harm, so a difference must be beyond doubt.
_SIGNIFICANCE = 2e-4
_MIN_ROWS_OF_SITE = 10
# A class that has few rows at a site counts for less there.
_ROWS_FOR_HALF_SAY = 3
_CUT_OFF = 5
_SWEEPS = 20
# Nearer to 1, a correlation says little about how far apart the classes are.
_HIGHEST, _SLIGHT = 0.95, 1e-3


class Profile(NamedTuple):
    """A correlation with the label in each environment, and its precision, or 0 if unknown."""

    links: np.ndarray
    precisions: np.ndarray

    @property
    def mean(self) -> float:
        return float(self.precisions @ self.links / max(self.precisions.sum(), 1e-30))

    @property
    def statistic(self) -> float:
        """Cochran's Q, for the hypothesis that the correlation is the same everywhere."""
        return float(self.precisions @ np.square(self.links - self.mean))

    @property
    def p_value(self) -> float:
        freedom = np.count_nonzero(self.precisions) - 1
        return float(chdtrc(freedom, self.statistic)) if freedom > 0 else 1

    @property
    def is_unstable(self) -> bool:
        return self.p_value < _SIGNIFICANCE

    @property
    def variation(self) -> float:
        """The standard deviation between environments, as a share of the mean."""
        return float(np.sqrt(self.statistic / self.precisions.sum()) / max(abs(self.mean), 1e-9))

    @property
    def distances(self) -> "Profile":
        """How far apart the classes lie, in standard deviations within them.

        Noisy labels shrink all correlations by one factor, and harder rows shrink all of these.
        """

        def distance(links: np.ndarray) -> np.ndarray:
            return links / np.sqrt(1 - np.square(links).clip(max=_HIGHEST**2))

        # What matters is an error towards the mean, where a tangent would be far too steep.
        gaps = self.links - self.mean
        gaps[abs(gaps) < _SLIGHT] = _SLIGHT
        slopes = (distance(self.links) - distance(self.links - gaps)) / gaps
        return Profile(distance(self.links), self.precisions / slopes**2)

    def slope_on(self, other: "Profile") -> tuple[float, float]:
        """Compare this link with an `other` that is unstable, each as a share of its own mean.

        Return the slope of this one's ups and downs on the other's, and its standard error. The
        slope is 0 if this link is stable, and 1 if all links shrink together.
        """
        both = (self.precisions > 0) & (other.precisions > 0)
        if both.sum() < 2:
            return 1, 1
        own, theirs = (Profile(p.links[both], p.precisions[both]) for p in (self, other))
        noise = own.mean**2 / theirs.precisions
        weight = 1 / (noise + theirs.mean**2 / own.precisions)
        expected, seen = own.mean * theirs.links, theirs.mean * own.links
        expected, seen = (each - np.average(each, weights=weight) for each in (expected, seen))
        # Some of the other's ups and downs are noise, which this link could not follow.
        size = weight @ expected**2
        signal = size - (weight * (1 - weight / weight.sum())) @ noise
        if signal <= 0:
            return 1, 1
        shared = weight @ (expected * seen)
        return shared / signal, np.sqrt(size) / signal


class Sites:
    """The rows of `data`, all of which count, by environment and class."""

    def __init__(self, data: Data) -> None:
        self.data, self.site = data, data.environments
        self.shape = (self.site.max() + 1, data.n_classes)
        self.cell = self.site * data.n_classes + data.y
        self.weight = data.weight / data.weight.mean()
        places = (self.cell, np.arange(len(data)))
        self._of_cell = sparse.csr_array(
            (np.ones(len(data)), places), (np.prod(self.shape), len(data))
        )
        self.counts = self._totals(self.weight)

    def profile(self, scores: np.ndarray) -> Profile:
        """Correlate the columns of `scores` with the label, with the classes counted equally.

        A row with NaN is left out, and so is an environment in which the scores do not vary.
        """
        site, y = self.site, self.data.y
        weight = self.weight * ~np.isnan(scores[:, 0])
        counts = self._totals(weight)
        share = counts / (counts + _ROWS_FOR_HALF_SAY)
        share /= share.sum(axis=1, keepdims=True).clip(min=1e-30)
        weight = weight * (share / counts.clip(min=1e-30)).flat[self.cell]

        def standardised(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            values = values - self._totals(weight[:, None] * values).sum(axis=1)[site]
            scale = np.sqrt(np.bincount(site, weight * _dots(values, values)))
            return values / np.where(scale > 1e-9, scale, np.inf)[site, None], scale > 1e-9

        x = standardised(np.nan_to_num(scores))[0]
        x, varies = standardised(x.clip(-_CUT_OFF, _CUT_OFF))
        means = self._totals(weight[:, None] * x) / share.clip(min=1e-30)[..., None]
        label, is_mixed = standardised(_pooled(means, counts)[y])
        products = _dots(x, label)
        links = np.bincount(site, weight * products)
        is_known = varies & is_mixed & (counts.sum(axis=1) >= _MIN_ROWS_OF_SITE)

        # Each row's influence on its environment's correlation, whose variance a class shares.
        influence = products - links[site] * _dots(x, x) / 2
        influence -= (self._totals(weight * influence) / share.clip(min=1e-30)).flat[self.cell]
        counted = self.weight * (weight > 0) * is_known[site]
        rows = np.bincount(y, counted, self.shape[1]) - (counts[is_known] > 0).sum(axis=0)
        of_class = (1 + np.bincount(y, counted * influence**2, self.shape[1])) / (
            1 + rows.clip(min=0)
        )
        variances = self._totals(weight**2) @ of_class
        variances *= design_effect(weight * influence, self.data.split_groups)
        return Profile(links, is_known / variances.clip(min=1e-30))

    def evidence(self, levels: np.ndarray) -> np.ndarray:
        """Return what each level adds to each class's logit, beyond what the environment does."""
        counts = self._table(levels)
        shares = counts.sum(axis=0) / counts.sum(axis=(0, 2)).clip(min=1e-30)[:, None]
        expected = counts.sum(axis=2) @ shares
        logs = np.log((counts.sum(axis=1) + 1) / (expected + 1))
        return logs - logs.mean(axis=1, keepdims=True)

    def spread(self, levels: np.ndarray, profile: Profile, significance: float) -> float:
        """Return how far the `levels`' effect on the log-odds varies between the environments.

        That is a standard deviation, for a typical row. It is 0 if it could be chance, or if it
        does not go with the `profile`. This is the score test of a log-linear model in which
        each level has the same effect everywhere, and each environment has its own prevalence.
        """
        counts = self._table(levels)
        fitted = (counts.sum(axis=2, keepdims=True) > 0) * np.ones_like(counts)
        for _ in range(_SWEEPS):
            for axis in (1, 0, 2):
                totals = fitted.sum(axis, keepdims=True).clip(min=1e-30)
                fitted *= counts.sum(axis, keepdims=True) / totals
        effect = self.evidence(levels)
        of_level = counts.sum(axis=(1, 2)) / counts.sum()
        effect -= of_level @ effect
        effect /= max(np.sqrt(2 * of_level @ effect.var(axis=1, ddof=1)), 1e-9)
        effects = effect[:, None] * np.ones_like(counts)
        for _ in range(_SWEEPS):
            for axis in (0, 2):
                totals = fitted.sum(axis, keepdims=True).clip(min=1e-30)
                effects -= (fitted * effects).sum(axis, keepdims=True) / totals
        scores = (effects * (counts - fitted)).sum(axis=(0, 2))
        information = (effects**2 * fitted).sum(axis=(0, 2))
        if (known := (information > 0.5) & (profile.precisions > 0)).sum() < 2:
            return 0
        changes = Profile(scores[known] / information[known], information[known])
        residuals = self.weight * effects[levels, self.site, self.data.y] * (levels >= 0)
        inflation = design_effect(residuals, self.data.split_groups) * np.mean(self.weight**2)
        statistic, freedom = changes.statistic / inflation, known.sum() - 1
        agreement = changes.precisions @ ((changes.links - changes.mean) * profile.links[known])
        if agreement <= 0 or chdtrc(freedom, statistic) >= significance:
            return 0
        return float(np.sqrt((statistic - freedom) * inflation / changes.precisions.sum()))

    def is_thinned(self, levels: np.ndarray, significance: float) -> bool:
        """Tell whether one of two levels is rarer in some environments, by a factor for each."""
        counts = self._table(levels)[:, self.could_show_a_link]
        counts = counts[counts.any(axis=(1, 2))]
        if len(counts) != 2:
            return False
        totals = counts.sum(axis=0) + 1
        rates = (counts + 0.5) / totals
        variances = (rates[0] * rates[1] / totals).sum(axis=1)
        if not Profile(rates[0].sum(axis=1), 1 / variances).is_unstable:
            return False
        logs, precisions = np.log(rates), totals * rates / (1 - rates)
        for axis in (1, 2) * _SWEEPS:
            logs -= np.average(logs, axis, precisions, keepdims=True)
        misfit = (precisions * logs**2).sum(axis=(1, 2)).min()
        return bool(chdtrc(np.prod(np.subtract(totals.shape, 1)), misfit) >= significance)

    def separation(self, table: np.ndarray) -> float:
        """Return the total variance of the environments' means, beyond the classes and chance."""
        means, shares = self._means(table), self.counts / self.counts.sum()
        of_site = _pooled((means - _pooled(means, shares)).transpose(1, 0, 2), shares.T)
        chance = (len(of_site) - 1) * table.shape[1] / effective_sample_size(self.weight)
        return float(shares.sum(axis=1) @ _dots(of_site, of_site) - chance)

    def balanced_accuracies(self, guesses: np.ndarray, of: np.ndarray | bool = True) -> np.ndarray:
        weight = self.weight * of
        counts, right = self._totals(weight), self._totals(weight * (guesses == self.data.y))
        say = 1 / (counts + _ROWS_FOR_HALF_SAY)
        return (say * right).sum(axis=1) / (say * counts).sum(axis=1).clip(min=1e-30)

    def as_skill(self, accuracy: float) -> float:
        """Rescale a balanced accuracy to run from 0 at chance to 1."""
        chance = 1 / np.count_nonzero(self.counts.sum(axis=0))
        return float((accuracy - chance) / (1 - chance))

    @property
    def could_show_a_link(self) -> np.ndarray:
        """Mark the environments that have enough rows of two classes."""
        return (self.counts >= _MIN_ROWS_OF_SITE).sum(axis=1) > 1

    def class_means(self, table: np.ndarray) -> np.ndarray:
        """Return how each class differs from the others within the environments."""
        means = self._means(table)
        say = self.counts / (self.counts + _ROWS_FOR_HALF_SAY)
        middle = _pooled(means.transpose(1, 0, 2), say.T)
        return _pooled(means - middle[:, None], self.counts)

    def within(self, table: np.ndarray) -> np.ndarray:
        """Return what varies within each class and environment."""
        return table - self._means(table).reshape(-1, table.shape[1]).astype(table.dtype)[self.cell]

    def without(self, table: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Take out of `table` whatever goes with `scores` for another reason than the label."""
        rests = self.within(scores := np.nan_to_num(scores - np.nanmean(scores, axis=0)))
        weighted = self.weight[:, None] * rests
        inverse = np.linalg.pinv(weighted.T @ rests, 1e-6, hermitian=True)
        slopes = inverse @ (weighted.T.astype(table.dtype) @ np.nan_to_num(table))
        return table - scores.astype(table.dtype) @ slopes.astype(table.dtype)

    def _means(self, table: np.ndarray) -> np.ndarray:
        totals = (self._of_cell * self.weight).astype(table.dtype) @ table
        return totals.reshape(*self.shape, -1) / self.counts.clip(min=1e-30)[..., None]

    def _totals(self, values: np.ndarray) -> np.ndarray:
        return (self._of_cell @ values).reshape(self.shape + values.shape[1:])

    def _table(self, levels: np.ndarray) -> np.ndarray:
        """Count the rows by level, environment and class. Level -1 is for rows to leave out."""
        size, is_known = np.prod(self.shape), levels >= 0
        places = (levels * size + self.cell)[is_known]
        counts = np.bincount(places, self.weight[is_known], (levels.max(initial=0) + 1) * size)
        return counts.reshape(-1, *self.shape)


def label_follows_environment(data: Data) -> bool:
    """Tell whether the classes' shares differ between environments, which is a shortcut too."""
    counts = np.zeros((data.environments.max() + 1, data.n_classes))
    np.add.at(counts, (data.environments, data.y), data.weight)
    counts = counts[counts.any(axis=1)][:, counts.any(axis=0)]
    shares = counts / counts.sum()
    effects = [
        design_effect(data.weight * ((data.y == k) - prior), data.split_groups)
        for k, prior in enumerate(data.prior)
    ]
    counts = shares * effective_sample_size(data.weight) / max(effects)
    return bool(chi2_contingency(counts).pvalue < _SIGNIFICANCE)


def _pooled(means: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Average over the first axis."""
    return (weights[..., None] * means).sum(axis=0) / weights.sum(axis=0).clip(min=1e-30)[:, None]


def _dots(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", first, second)
