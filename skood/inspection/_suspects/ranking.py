"""From many candidates to a short list: rank them, and join those that pick the same rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.stats import chi2

from skood.inspection._suspects.candidates import Candidate, Links, Source, indicators

_N_STRONGEST = 8
# There is room too for what only predicts the label, and for what only moves the model.
_N_OF_ONE_LINK = 3
_LEAST_CORRELATION = 0.04
_SAME_ROWS, _SIDE_EFFECT = 0.95, 0.15


class Ranked(NamedTuple):
    """A candidate whose side 1 points to the class `label`."""

    candidate: Candidate
    label: int
    score: float
    with_label: float
    with_model: float
    predicts_label: bool
    goes_with_model: bool


class Ranking:
    """`risk` is the chance that any candidate is wrongly found to have a link."""

    def __init__(self, source: Source, links: Links, named: Sequence[tuple], risk: float) -> None:
        self.links, candidates = links, source.candidates(links, named)
        self.n_candidates = max(len(candidates), 1)
        self.n_tried = self.n_candidates + source.n_tried
        self.risk = risk / self.n_tried
        self.all = self.ranked(list(map(source.join, self._groups(candidates, source))))

    def n_rivals(self, candidate: Candidate) -> int:
        """Return among how many a candidate was picked, by its link with the model."""
        if candidate.is_named:
            return sum(each.candidate.is_named for each in self.all)
        return self.n_candidates if candidate.kind == "measurement" else self.n_tried

    def ranked(self, candidates: list[Candidate]) -> list[Ranked]:
        """Return them with the strongest first."""
        if not candidates:
            return []
        link, found = self.links.of_sides([each.side for each in candidates]), []
        for each, label, with_label, with_model, z_label, z_model, score in zip(
            candidates, *link, self.links.scores(candidates, link), strict=True
        ):
            # Scheffe's bound holds for any way to divide the values.
            least = chi2.isf(self.risk, each.freedom)
            predicts = bool(z_label**2 > least and abs(with_label) > _LEAST_CORRELATION)
            goes_with = bool(z_model**2 > least and abs(with_model) > _LEAST_CORRELATION)
            if (with_model if z_model and not predicts else with_label) < 0:
                if self.links.y.max() == 1:
                    label = 1 - label
                elif each.kind != "words":
                    each = each.turned()
            figures = float(score), abs(with_label), abs(with_model)
            found.append(Ranked(each, int(label), *figures, predicts, goes_with))
        return sorted(found, key=lambda each: -each.score)

    def shortlist(self) -> list[Ranked]:
        linked = [each for each in self.all if each.predicts_label or each.goes_with_model]
        rest = linked[_N_STRONGEST:]
        by_label = sorted((e for e in rest if e.predicts_label), key=lambda e: -e.with_label)
        by_model = sorted((e for e in rest if not e.predicts_label), key=lambda e: -e.with_model)
        best = [*linked[:_N_STRONGEST], *by_label[:_N_OF_ONE_LINK], *by_model[:_N_OF_ONE_LINK]]
        # Even where nothing shows, a verdict needs something to have been examined.
        kept = {each.candidate for each in (*best, *self.all[:_N_OF_ONE_LINK])}
        return [
            each
            for each in self.all
            if each.candidate in kept or each.candidate.is_named or each.candidate.is_always_tested
        ]

    def _groups(self, candidates: list[Candidate], source: Source) -> list[list[Candidate]]:
        """Two shortcuts go together through the label, so only the rest of their link counts."""
        if not candidates:
            return []
        links = self.links
        table = np.column_stack([links.as_number(each.side) for each in candidates])
        overall = abs(_correlations(table - links.weight @ table, links.weight))
        within = abs(_correlations(rests := links.within_classes(table), links.weight))
        for place, each in enumerate(candidates):
            if each.levels is not None:
                within[place] = np.maximum(
                    within[place], _explained(each.levels, table, rests, links)
                )
        is_alike, link = (within >= source.alike) | (overall >= _SAME_ROWS), links.of(table)
        if source.joins_side_effects:
            is_alike |= (within >= _SIDE_EFFECT) & _are_side_effects(
                table, link.label, within, links
            )
        scores = links.scores(candidates, link) * [each.merit for each in candidates]
        groups: dict[int, list[Candidate]] = {}
        for k in sorted(range(len(scores)), key=lambda k: (not candidates[k].is_named, -scores[k])):
            other = candidates[k]
            alike = [j for j in groups if is_alike[j, k] and source.may_join(candidates[j], other)]
            first = k if other.is_named else max(alike, key=within[:, k].__getitem__, default=k)
            groups.setdefault(first, []).append(other)
        return list(groups.values())


def _are_side_effects(
    table: np.ndarray, labels: np.ndarray, within: np.ndarray, links: Links
) -> np.ndarray:
    """Tell at [j, k] whether column k, beside column j, says little more about its class."""
    both = np.hstack([table, links.y[:, None] == labels])
    r, n = _correlations(both - links.weight @ both, links.weight), table.shape[1]
    between, with_label = r[:n, :n], r[:n, n:]
    room = np.sqrt(((1 - between**2) * (1 - with_label**2)).clip(min=1e-9))
    return abs(with_label.diagonal() - between * with_label) / room < within / 2


def _explained(
    levels: np.ndarray, table: np.ndarray, rests: np.ndarray, links: Links
) -> np.ndarray:
    """Return how well the categories predict each column, beyond what the class does."""
    of_level = indicators(levels).T * links.weight
    means = of_level @ table / np.maximum(of_level.sum(axis=1), 1e-300)[:, None]
    left, before = (links.weight @ np.square(each) for each in (table - means[levels], rests))
    return np.sqrt(np.clip(1 - left / np.maximum(before, 1e-12), 0, 1))


def _correlations(centred: np.ndarray, weight: np.ndarray) -> np.ndarray:
    products = centred.T @ (weight[:, None] * centred)
    scale = np.sqrt(np.where(products.diagonal() > 1e-12, products.diagonal(), np.inf))
    return products / np.outer(scale, scale)
