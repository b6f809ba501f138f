"""Where a plot goes: its panels, ticks, legend and note. Nothing here changes a global setting."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, FigureBase
from matplotlib.legend import Legend
from matplotlib.lines import Line2D
from matplotlib.ticker import AutoLocator, MaxNLocator

from likelab.comparisons.plot.drawing.lettering import INCHES_A_LETTER, as_typed
from likelab.comparisons.plot.drawing.palette import GREY, VERMILION
from likelab.models.errors import ModelError

PAGE_WIDTH = 7.5
ROUND_STEPS = (1, 2, 5, 10)


class RoomyLocator(MaxNLocator):
    """As many round ticks on an x axis as have room for their labels. Matplotlib's own assume three digits."""

    def __init__(self, integer: bool = False) -> None:
        super().__init__(steps=ROUND_STEPS, integer=integer)

    def __call__(self) -> Any:
        axis: Any = self.axis
        low, high = sorted(axis.get_view_interval())
        letter = 0.64 * axis.get_major_ticks(1)[0].label1.get_size() * axis.figure.dpi / 72
        for bins in range(8, 0, -1):
            self.set_params(nbins=bins)
            ticks = super().__call__()
            longest = max(map(len, axis.get_major_formatter().format_ticks(ticks)))
            if len(ticks) < 2 or (ticks[1] - ticks[0]) / (high - low) * axis.axes.bbox.width >= (longest + 2) * letter:
                break
        return ticks


def _new_figure(size: tuple[float, float]) -> Figure:
    import matplotlib.pyplot as plt

    return plt.figure(figsize=size, layout="constrained")


def _tidied(ax: Axes) -> Axes:
    ax.spines[["top", "right"]].set_visible(False)
    if type(ax.xaxis.get_major_locator()) is AutoLocator:
        ax.xaxis.set_major_locator(RoomyLocator())
    return ax


def one_panel(ax: Axes | None, size: tuple[float, float] = (6.4, 4.2)) -> Axes:
    if ax is not None and not isinstance(ax, Axes):
        raise ModelError(f"ax must be one Matplotlib Axes, not {type(ax).__name__}.")
    return _tidied(_new_figure(size).add_subplot() if ax is None else ax)


@dataclass(frozen=True)
class Sheet:
    """The panels of one plot. ``figure`` is None where the plot is a single Axes."""

    axes: list[Axes]
    figure: Any

    def finish(self, note: str = "", legend_title: str | None = None) -> Any:
        """Add one legend for all the panels, and a note above them. Returns what the user gets."""
        if self.figure is None:
            return finish(self.axes[0], note, legend_title)
        for ax in self.axes:
            _clear_offset(ax)
        if entries := _entries(self.axes):
            _fitted_legend(
                self.figure.legend, entries, self.figure.bbox.width, loc="outside lower center", title=legend_title
            )
        if note:
            self.figure.suptitle(note, fontsize="medium", color=VERMILION, wrap=True)
        return self.figure


def sheet_for(
    titles: Sequence[str],
    ax: Axes | None,
    figure: FigureBase | None,
    *,
    alone: bool = False,
    columns: int | None = None,
    height: float = 2.2,
) -> Sheet:
    """A panel for each title. ``alone`` says that the user asked for just one, and so expects an Axes."""
    if ax is not None and figure is not None:
        raise ModelError("Give ax= or figure=, not both.")
    if ax is not None and len(titles) > 1:
        raise ModelError(f"This plot has {len(titles)} panels, and ax= holds one. Name one, or give figure=.")
    if ax is not None or (alone and figure is None):
        sheet = Sheet([one_panel(ax)], None)
    else:
        columns = columns or _columns_for(len(titles))
        rows = math.ceil(len(titles) / columns)
        width = max(PAGE_WIDTH / min(columns, 3), 0.5 + INCHES_A_LETTER * max(map(len, titles)))
        figure = _prepared(figure, (columns * width, rows * height + 0.6))
        grid = figure.add_gridspec(rows, columns, wspace=0.08, hspace=0.08)
        sheet = Sheet([_tidied(figure.add_subplot(grid[k])) for k in range(len(titles))], figure)
    for panel, title in zip(sheet.axes, titles, strict=True):
        panel.set_title(title, fontsize="medium", **as_typed(title))
        if sheet.figure is not None:
            panel.tick_params(labelsize="small")
            panel.yaxis.set_major_locator(MaxNLocator(5, steps=ROUND_STEPS))
            for axis in (panel.xaxis, panel.yaxis):
                axis.get_offset_text().set_fontsize("small")
    return sheet


def _columns_for(count: int) -> int:
    return count if count <= 3 else 2 if count == 4 else 3 if count <= 12 else 5


def _prepared(figure: FigureBase | None, size: tuple[float, float]) -> FigureBase:
    if figure is None:
        return _new_figure(size)
    if not isinstance(figure, FigureBase):
        raise ModelError(f"figure must be a Matplotlib Figure or SubFigure, not {type(figure).__name__}.")
    if figure.axes:
        raise ModelError("The figure has axes already. Give an empty Figure or SubFigure, or one panel as ax=.")
    root: Any = figure.get_figure(root=True)
    if root.get_layout_engine() is None:
        root.set_layout_engine("constrained")
    # Only the plot knows how many panels it has, so it sizes a figure whose size nobody chose.
    if isinstance(figure, Figure) and np.allclose(figure.get_size_inches(), mpl.rcParams["figure.figsize"]):
        figure.set_size_inches(size)
    return figure


def whole_ticks(ax: Axes) -> None:
    ax.xaxis.set_major_locator(RoomyLocator(integer=True))


def say(ax: Axes, text: str) -> None:
    """Fill a panel that has nothing to draw with the reason."""
    ax.text(0.5, 0.5, text, transform=ax.transAxes, ha="center", va="center", color=GREY)
    ax.set(xticks=[], yticks=[])


def finish(ax: Axes, note: str = "", legend_title: str | None = None) -> Axes:
    """Add the legend in a strip of its own at the top of the panel, where it hides nothing, and a note above it."""
    _clear_offset(ax)
    if entries := _entries([ax]):
        legend = _fitted_legend(
            ax.legend, entries, ax.bbox.width, loc="upper center", borderaxespad=0.1, title=legend_title
        )
        # It covers the end of any line that runs the height of the panel.
        legend.set(in_layout=False, frame_on=True)
        legend.get_frame().set(linewidth=0, alpha=1)
        share = min(legend.get_window_extent().height / ax.bbox.height + 0.02, 0.5)
        scale = ax.yaxis.get_transform()
        bottom, top = scale.transform(np.array(ax.get_ylim()))
        ax.set_ylim(*scale.inverted().transform(np.array([bottom, bottom + (top - bottom) / (1 - share)])))
    if note:
        title = "\n".join(filter(None, [note, ax.get_title()]))
        ax.set_title(title, fontsize="medium", color=VERMILION, wrap=True, **as_typed(title))
    return ax


def _clear_offset(ax: Axes) -> None:
    """Move the x label below the ticks' common factor, offset or date, which Matplotlib puts on the same line."""
    formatter = ax.xaxis.get_major_formatter()
    formatter.format_ticks(list(ax.get_xticks()))
    if formatter.get_offset():
        ax.xaxis.labelpad = 14


def keyed(artist: Any, text: str) -> None:
    """Put an artist in the legend under a user's own name, which Matplotlib would hide if it began with "_"."""
    artist.set_label(text)
    artist.set_gid("legend")


def _entries(axes: Iterable[Axes]) -> dict[str, Any]:
    entries: dict[str, Any] = {}
    for ax in axes:
        handles, texts = ax.get_legend_handles_labels()
        hidden = {str(line.get_label()): line for line in ax.lines if line.get_gid() == "legend"}
        entries |= hidden | dict(zip(texts, handles, strict=True))
    return entries


def _fitted_legend(make: Callable[..., Legend], entries: dict[str, Any], width: float, **where: Any) -> Legend:
    """The legend with the fewest rows that is no wider than ``width`` pixels."""
    rows = 1
    while True:
        columns = math.ceil(len(entries) / rows)
        blanks = [""] * len(entries)
        legend = make(
            list(entries.values()),
            blanks,
            ncols=columns,
            frameon=False,
            fontsize="small",
            title_fontsize="small",
            columnspacing=1.2,
            **where,
        )
        for text, name in zip(legend.get_texts(), entries, strict=True):
            text.set(text=name, **as_typed(name))
        for handle in legend.legend_handles:
            # The points of a crowd are too faint to see one at a time.
            if isinstance(handle, Line2D) and handle.get_linestyle() == "None":
                handle.set(markersize=max(handle.get_markersize(), 4), alpha=1)
        # Text is a little wider at some resolutions than at others.
        if columns == 1 or legend.get_window_extent().width <= 0.93 * width:
            return legend
        legend.remove()
        rows += 1
