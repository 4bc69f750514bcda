"""An audit as a figure: each interval beside the threshold that it must clear."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from skood._evaluation.intervals import Estimate
from skood._utils.plots import as_label, draw_estimates, pyplot, with_rows
from skood.inspection._findings import MARGIN_OVER_CHANCE, Findings
from skood.inspection._wording import columns_to_show

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_STYLES = {
    True: {"color": "tab:red", "marker": "D", "label": "yes"},
    False: {"color": "0.35", "marker": "o", "label": "no evidence"},
}
_THRESHOLD: dict[str, Any] = {
    "color": "black",
    "linestyle": ":",
    "label": "threshold for the whole interval",
}


def plot_audit(audit: Findings) -> "Figure":
    columns, pictures = columns_to_show(audit), audit._pictures
    names = [*(f"column {name!r}" for name in columns), *audit.views]
    if not names:
        raise ValueError("There is nothing to plot, as no column could be examined.")
    has_model = audit.is_relied_on is not None
    inches = [1.6 + 0.45 * len(names), *([pictures.inches] if pictures else [])]
    width = 10 if has_model or pictures else 6.5
    figure = pyplot().figure(figsize=(width, sum(inches)), layout="constrained")
    top, *bottom = figure.subfigures(len(inches), height_ratios=inches, squeeze=False)[:, 0]
    (axes,) = top.subplots(1, 1 + has_model, sharey=True, squeeze=False)

    findings: list[Any] = [*columns.values(), *audit.views.values()]
    for row in np.roll(range(len(findings)), -len(columns)):
        finding, min_gap = findings[row], findings[row]._min_gap
        least = audit.chance + MARGIN_OVER_CHANCE * (row < len(columns))
        _draw(axes[0], row, finding.accuracy, least, finding.is_available)
        if has_model and finding.gap:
            threshold = None if min_gap is None else math.copysign(min_gap, finding.gap.value)
            _draw(axes[1], row, finding.gap, threshold, finding.is_relied_on)
        elif has_model:
            axes[1].text(0.02, row, "not measured", va="center", size="small", color="0.4")

    level = f"with {100 * audit.confidence_level:g}% interval"
    axes[0].set(title="Does it predict the label?", xlabel=f"balanced accuracy alone, {level}")
    axes[0].set_xlim(min(axes[0].get_xlim()[0], audit.chance - 0.05), 1.02)
    with_rows(axes[0], [as_label(name, width=32) for name in names])
    for ax in axes[1:]:
        ax.axvline(0, color="0.85", linewidth=1, zorder=0)
        ax.set(title="Do the model's errors follow it?", xlabel=f"fall in accuracy, {level}")
        ax.set_xlim(min(ax.get_xlim()[0], -0.05), 1.02)
    handles = [pyplot().Line2D([], [], **style) for style in (*_STYLES.values(), _THRESHOLD)]
    top.legend(handles=handles, loc="outside lower center", ncols=3, frameon=False)
    if pictures:
        pictures.draw(bottom[0])
    return figure


def _draw(
    ax: "Axes", row: int, estimate: Estimate, threshold: float | None, is_found: bool
) -> None:
    draw_estimates(ax, [row], [estimate], **_STYLES[bool(is_found)])
    if threshold is not None:
        ax.vlines(threshold, row - 0.5, row + 0.5, linewidth=1.2, **_THRESHOLD)
