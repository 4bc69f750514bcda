"""How far a candidate moves the model: by a test if one can be made, and else by correlation."""

import math
import textwrap
from dataclasses import replace

import numpy as np

from skood._evaluation.intervals import Estimate, contrast
from skood._utils.messages import progress_bar
from skood._utils.seeding import Seed
from skood.inspection._columns import Evidence, Pair
from skood.inspection._findings import EITHER_WAY, UNKNOWN, Suspect, Trial
from skood.inspection._model import Predicted, Refused
from skood.inspection._suspects.candidates import Source
from skood.inspection._suspects.families import FAMILIES
from skood.inspection._suspects.ranking import Ranked, Ranking

# A correlation also picks up whatever goes with the suspect, so it needs to be larger.
_MIN_GAP_OF_TEST, _MIN_GAP_OF_CORRELATION = 0.05, 0.1
# Some predictions near the threshold change whatever is swapped.
_CHANGES_FOR_MIN_GAP = 3
_DECIDES = 0.8
_FIRST_ROWS, _FIRST_ROWS_OF_PART = 200, 30
_N_RIVAL_CLASSES, _N_EXAMPLES = 5, 5
_N_CORRELATIONS = 3
# Unless the model relies on it, a suspect is listed only if its score comes to this share of the
# first one's, or its correlation with the label is strong.
_SHARE_OF_FIRST, _STRONG = 0.15, 0.25
# In the ranking, a correlation counts for less than a test.
_OF_CORRELATION = 0.7
# What a test shows to move the model ranks as if it had at least this link with the label.
_OF_MODEL_ALONE = 0.3
_MAX_LISTED, _N_CLEARED = 10, 2
_ORDER = ("relies", "inconclusive", "clear")


def examine_suspects(
    source: Source,
    ranking: Ranking,
    model: Predicted | None,
    evidence: Evidence,
    seed: Seed,
    verbose: int | str,
) -> tuple[list[Suspect], list[Suspect]]:
    """Return the suspects that show something, the strongest first, and the others."""
    shortlist = ranking.shortlist()
    if model and model.run and not model.is_plain:
        try:
            parts = [part for each in shortlist for part in source.divided(each.candidate, model)]
            shortlist = ranking.ranked(parts)
        except Refused as error:
            model = _untestable(model, error, source)
    listed: dict[Suspect, float] = {}
    unlisted: list[Suspect] = []
    for ranked in progress_bar("Examining suspects", len(shortlist), "suspect", verbose, shortlist):
        suspect, score = _describe(ranked, evidence), _OF_CORRELATION * ranked.score
        if model:
            trials: dict[str, Trial] = {}
            if model.run and (signs := source.signs(ranked.candidate)) is not None:
                share = evidence.shared_by(len(shortlist))
                try:
                    trials = _test(suspect, ranked, signs, source, model, share, seed.numpy())
                except Refused as error:
                    model = _untestable(model, error, source)
            if trials:
                # The better a shortcut, the less it varies within a class for a correlation to
                # show. A test alone would favour rare words, which it adds to every text.
                effect = max(abs(trials[k][0].value) for k in trials.keys() & {"", EITHER_WAY})
                score = ranked.score * math.sqrt(effect / max(ranked.with_model, 0.01))
                score = max(score, _OF_MODEL_ALONE * ranked.with_model * effect)
            else:
                share = evidence.shared_by(_N_CORRELATIONS * ranking.n_rivals(ranked.candidate))
                trials = _correlate(ranked, model, share)
            _judge(suspect, trials, model, len(evidence.data))
        is_linked = ranked.predicts_label or (
            ranked.goes_with_model and model and model.has_skill and suspect.verdict != "clear"
        )
        is_strong = (
            ranked.score >= _SHARE_OF_FIRST * shortlist[0].score or ranked.with_label >= _STRONG
        )
        if suspect.is_relied_on or ranked.candidate.is_named or (is_linked and is_strong):
            listed[suspect] = ranked.with_label if suspect.verdict == "clear" else score
        else:
            unlisted.append(suspect)
    ordered = sorted(listed, key=lambda each: (_ORDER.index(each.verdict), -listed[each]))
    # A cleared suspect is news too, and a bias about a built-in family must not be crowded out.
    cleared = [each for each in ordered if each.verdict == "clear"][:_N_CLEARED]
    kept = {*ordered[: _MAX_LISTED - len(cleared)], *cleared}
    kept |= {each for each in ordered if each._is_named or each.name.startswith(tuple(FAMILIES))}
    return [e for e in ordered if e in kept], [*(e for e in ordered if e not in kept), *unlisted]


def _untestable(model: Predicted, error: Exception, source: Source) -> Predicted:
    cause = textwrap.shorten(str(error), 200)
    source.notes.append(f"The model could not be tested, as it failed on altered rows: {cause}")
    return replace(model, run=None)


def _describe(ranked: Ranked, evidence: Evidence) -> Suspect:
    candidate, data = ranked.candidate, evidence.data
    side, is_own = candidate.side, data.y == ranked.label
    has, is_typical = side == 1, (side == 1) == is_own
    cells = [np.flatnonzero((side >= 0) & (is_own == each)) for each in (True, False)]
    amount = has.astype(float) if candidate.amount is None else candidate.amount
    clearest = np.argsort(np.where(has, -1, 1) * (amount - np.median(amount)), kind="stable")
    clearest = clearest[side[clearest] >= 0]
    return Suspect(
        accuracy=contrast(is_typical, cells, [0.5, 0.5], data.split_groups, 1 - evidence.risk),
        is_available=ranked.predicts_label,
        typical_rows=clearest[is_typical[clearest]],
        contradicting_rows=clearest[~is_typical[clearest]],
        name=candidate.name,
        kind=candidate.kind,
        points_to=data.classes.tolist()[ranked.label],
        shares=(float(has[cells[0]].mean()), float(has[cells[1]].mean())),
        is_tested=False,
        examples=clearest[has[clearest]][:_N_EXAMPLES],
        also=candidate.also,
        words=candidate.words,
        _key=candidate.key,
        _measure=candidate.measure,
        _subject=candidate.subjects[1],
        _reliability=candidate.reliability,
        _is_named=candidate.is_named,
    )


def _judge(suspect: Suspect, trials: dict[str, Trial], model: Predicted, n_rows: int) -> None:
    # A model that only guesses is swayed by anything, and has learned nothing from it. But one
    # that follows nothing but a shortcut only guesses too, on rows where that is balanced.
    decides = any(max(effect.low, -effect.high) > _DECIDES for effect, _ in trials.values())
    can_rely = model.has_skill or suspect.is_available or decides
    suspect.settle(list(trials.values()), n_rows, can_rely)
    if not can_rely:
        suspect.rows_needed = None

    def strength(name: str) -> float:
        """Prefer the interval that shows reliance, or else the one that is furthest from clear."""
        (_, low, high), least = trials[name]
        return (max(low, -high) if suspect.is_relied_on else max(high, -low)) - least

    measured = [name for name, (effect, _) in trials.items() if effect != UNKNOWN]
    suspect._among = max(measured or trials, key=strength)
    suspect.gap, suspect._min_gap = trials[suspect._among]


def _test(
    suspect: Suspect,
    ranked: Ranked,
    signs: np.ndarray,
    source: Source,
    model: Predicted,
    evidence: Evidence,
    rng: np.random.Generator,
) -> dict[str, Trial]:
    """Alter some rows, and count the predictions of the class that come and go."""
    candidate, data = ranked.candidate, evidence.data
    least = _MIN_GAP_OF_TEST if evidence.min_gap is None else evidence.min_gap
    is_own = data.y == ranked.label
    parts = {"of that class": is_own, "of other classes": ~is_own, "that have it": signs > 0}
    sizes = dict.fromkeys(parts, _FIRST_ROWS) | dict.fromkeys(candidate.parts, _FIRST_ROWS_OF_PART)
    parts |= {name: np.bincount(r, minlength=len(data)) > 0 for name, r in candidate.parts.items()}
    # A test that settles nothing is repeated on all the rows.
    evidence = evidence.shared_by(2 * (len(parts) + 2))
    shuffled = rng.permutation(np.flatnonzero(signs))
    first = np.unique(np.concatenate([shuffled[parts[k][shuffled]][:n] for k, n in sizes.items()]))
    after = model.codes.copy()

    def share(rows: np.ndarray, *hits: np.ndarray) -> Estimate:
        """Estimate the share of the first `hits`, less that of any second."""
        cells = np.split(np.arange(len(hits) * len(rows)), len(hits))
        units = np.tile(rows if data.split_groups is None else data.split_groups[rows], len(hits))
        joined = np.concatenate([each[rows] for each in hits])
        return contrast(joined, cells, [1, -1][: len(hits)], units, 1 - evidence.risk)

    trials: dict[str, Trial] = {}
    for new, rows in ((first, first), (np.setdiff1d(shuffled, first), shuffled)):
        if not len(new):
            break
        if (altered := source.altered(candidate, new, rng)) is None:
            return {}
        after[new] = model.decide(altered, new)
        fall = signs * ((model.codes == ranked.label).astype(int) - (after == ranked.label))
        trials = {"": (share(rows, fall > 0, fall < 0), least)}
        for name, part in parts.items():
            # A part counts only if it hints at an effect, or a small one would block any verdict.
            if len(own := rows[part[rows]]) and abs(fall[own].mean()) > least:
                effect = share(own, fall > 0, fall < 0)
                trials |= {name: (effect, least)} if max(effect.low, -effect.high) > -least else {}
        suspect.settle(list(trials.values()), len(data))
        if candidate.kind == "column" and not suspect.is_relied_on:
            # A column may move some rows one way and others the other way.
            trials[EITHER_WAY] = share(rows, after != model.codes), _CHANGES_FOR_MIN_GAP * least
            suspect.settle(list(trials.values()), len(data))
        if suspect.verdict != "inconclusive":
            break
    suspect.is_tested = True
    return trials


def _correlate(ranked: Ranked, model: Predicted, evidence: Evidence) -> dict[str, Trial]:
    """Within each class, compare how often the two sides are predicted to be of the one class."""
    least = _MIN_GAP_OF_CORRELATION if evidence.min_gap is None else evidence.min_gap
    evidence = replace(evidence, right=model.codes == ranked.label)
    pairs = [pair[::-1] for pair in evidence.pairs(ranked.candidate.side)]

    def size(pair: Pair) -> int:
        return min(map(len, pair))

    own = pairs.pop(ranked.label)
    others = sorted(filter(size, pairs), key=size, reverse=True)[:_N_RIVAL_CLASSES]
    others = [pair for pair in others if 4 * size(pair) >= size(others[0])]
    trials = {"of that class": evidence.gap(own), "of other classes": evidence.gap(*others)}
    if UNKNOWN not in trials.values() and abs((both := evidence.gap(own, *others)).value) > least:
        trials[""] = both
    return {name: (effect, least) for name, effect in trials.items()}
