"""``plot.posterior``: marginal posteriors beside the Hessian's normal, and ArviZ's diagnostics of the chains."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import FigureBase

from likelab.comparisons.plot.drawing.canvas import say, sheet_for
from likelab.comparisons.plot.drawing.lettering import label
from likelab.comparisons.plot.drawing.marks import bin_edges, bulk, draw_histogram
from likelab.comparisons.plot.drawing.palette import COLOURS, SERIES, series_look
from likelab.comparisons.plot.subjects import Names, chosen, fit_of, hessian_spread, joined, status_note
from likelab.inference.results import Fit
from likelab.inference.solution import lengths
from likelab.models.arrays import Floats
from likelab.models.errors import ModelError
from likelab.models.limits import one_of
from likelab.models.parameters import labels_of

KINDS = ("marginal", "trace", "rank")


def is_tree(value: Any) -> bool:
    return hasattr(getattr(value, "posterior", None), "data_vars")


def draws_of(tree: Any, names: Sequence[str] | None = None) -> dict[str, Floats]:
    """Chains x draws for each row of a tree's posterior, or for the named ones."""
    if not is_tree(tree):
        raise ModelError(f"Expected the result of lk.posterior, not {type(tree).__name__}.")
    draws: dict[str, Floats] = {}
    for name, variable in tree.posterior.data_vars.items():
        values = variable.transpose("chain", "draw", ...).to_numpy()
        elements = np.moveaxis(values.reshape(*values.shape[:2], -1), -1, 0)
        # A tree cannot hold a slash in a name, so it has a look-alike.
        typed = str(name).replace("\N{DIVISION SLASH}", "/")
        draws |= dict(zip(labels_of(typed, values.shape[2:]), elements, strict=True))
    return draws if names is None else {name: draws[name] for name in chosen(names, list(draws))[0]}


def posterior(
    source: Any,
    names: Names = None,
    *,
    kind: str = "marginal",
    fit: Fit | None = None,
    posterior: Any = None,
    priors: Mapping[str, Any] | None = None,
    seed: int = 0,
    ax: Axes | None = None,
    figure: FigureBase | None = None,
) -> Any:
    """A panel for each parameter and quantity of a posterior, or for the named ones.

    Parameters
    ----------
    source
        A tree from ``lk.posterior``; or a fit, which is then sampled.
    names
        One name or several. An array's name stands for all its elements.
    kind
        ``marginal`` is each histogram, with the Hessian's normal if there is a fit. ``trace`` and ``rank`` are ArviZ's
        plots of the chains.
    fit, posterior
        The one that ``source`` is not, to draw both without sampling again.
    priors, seed
        As in ``lk.posterior``, for a fit that is to be sampled.
    ax, figure
        One Axes, for a single panel; or an empty Figure or SubFigure. By default a new pyplot figure is made.

    Returns
    -------
    Figure or Axes
        The Axes if ``ax`` was given or one panel was asked for, and otherwise the figure.

    Raises
    ------
    ModelError
        If a name is unknown, ``priors`` come with a posterior that is sampled already, a rank plot has one chain, or
        ``ax`` is given for several panels.

    Examples
    --------
    >>> fit = lk.fit(lk.Polynomial(1), data=lk.datasets.olympics(), x="year", y="seconds")
    >>> ax = lk.plot.posterior(lk.posterior(fit), "w1", fit=fit)
    """
    one_of("kind", kind, KINDS)
    if is_tree(names):
        posterior, names = names, None
    tree, fit = (source, None if fit is None else fit_of(fit)) if is_tree(source) else (posterior, fit_of(source))
    if tree is not None and priors is not None:
        raise ModelError("This posterior is sampled already, so priors= cannot change it. Give the fit alone.")
    if tree is None:
        from likelab.inference.bayes import nuts

        tree = nuts.posterior(fit_of(fit), priors=priors, seed=seed)
    draws = draws_of(tree)
    if kind == "rank" and tree.posterior.sizes["chain"] < 2:
        raise ModelError("A rank plot compares chains, and this posterior has one. Sample with chains=4.")
    rows, note = chosen(names, list(draws))
    sheet = sheet_for(rows, ax, figure, alone=isinstance(names, str) and len(rows) == 1, height=1.9)
    panels = dict(zip(rows, sheet.axes, strict=True))
    for name in rows:
        if kind == "marginal" and np.isfinite(draws[name]).any():
            _draw_marginal(panels[name], name, draws[name].ravel(), fit)
        elif not np.isfinite(draws[name]).all() or np.ptp(draws[name]) == 0:
            say(panels.pop(name), "the draws are constant or not finite")
    if kind != "marginal" and panels:
        with warnings.catch_warnings():
            # ArviZ's own use of Matplotlib and xarray is nothing that a user can act on.
            for category in (DeprecationWarning, FutureWarning):
                warnings.simplefilter("ignore", category)
            _draw_chains(list(panels.values()), [draws[name] for name in panels], kind, tree)
    return sheet.finish(joined(status_note(fit), note))


def _draw_marginal(ax: Axes, name: str, draws: Floats, fit: Fit | None) -> None:
    edges = bin_edges(bulk(draws))
    draw_histogram(ax, draws, edges, fill=True, color=COLOURS["posterior"], alpha=0.6, label="posterior")
    if fit is not None and name in fit.problem.names:
        estimate, error = fit.fitted.values[0, fit.problem.names.index(name)], lengths(hessian_spread(fit, [name]))[0]
        if error > 0 and np.isfinite(estimate):
            scores = np.linspace(-3.5, 3.5, 141)
            density = np.exp(-(scores**2) / 2) / (error * np.sqrt(2 * np.pi))
            ax.plot(estimate + error * scores, density, "--", color=COLOURS["hessian"], label="Hessian's normal")
    ax.set_yticks([])
    ax.spines["left"].set_visible(False)


def _draw_chains(axes: list[Axes], draws: list[Floats], kind: str, tree: Any) -> None:
    """ArviZ draws on our Axes, and never sees the rows' names, which it would read as mathematics."""
    import arviz_plots
    import arviz_stats
    import xarray as xr

    (chains, length), dims, keys = draws[0].shape, ("chain", "draw"), [f"row{k}" for k in range(len(axes))]
    coords = {"chain": range(chains), "draw": range(length)}
    values = xr.Dataset({key: (dims, each) for key, each in zip(keys, draws, strict=True)}, coords)
    if kind == "rank":
        # The test of the ranks takes the draws to be independent, and would otherwise blame healthy chains.
        values = arviz_stats.thin(values, sample_dims=["draw"])
    groups = {"posterior": values}
    if kind == "trace" and "diverging" in getattr(tree, "sample_stats", ()):
        groups["sample_stats"] = xr.Dataset({"diverging": (dims, tree.sample_stats["diverging"].to_numpy())}, coords)
    targets = {
        "/": xr.Dataset({"figure": np.array(axes[0].figure, dtype=object)}),
        "plot": xr.Dataset({key: np.array(ax, dtype=object) for key, ax in zip(keys, axes, strict=True)}),
    }
    looks = [series_look(chain, f"chain {chain}") for chain in range(chains)]
    collection = arviz_plots.PlotCollection(
        values,
        xr.DataTree.from_dict(targets),
        aes={"color": ["chain"], "overlay": ["chain"]},
        backend="matplotlib",
        color=[look.colour for look in looks],
    )
    visuals: Any = {"title": False, "xlabel": False}
    visuals |= {"trace": {"width": 0.5, "alpha": 0.8}, "ticklabels": False} if kind == "trace" else {}
    draw = arviz_plots.plot_trace if kind == "trace" else arviz_plots.plot_rank
    draw(xr.DataTree.from_dict(groups), plot_collection=collection, backend="matplotlib", visuals=visuals)
    for look in looks if chains <= len(SERIES) else ():
        axes[0].plot([], [], color=look.colour, label=look.label)
    for ax in axes:
        label(ax, x="draw" if kind == "trace" else "fractional rank")
