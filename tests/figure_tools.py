"""Reading what a plot shows."""

import itertools

import numpy as np
from matplotlib.figure import Figure
from matplotlib.text import Text


def bare_axes():
    return Figure(layout="constrained").add_subplot()


def drawn(ax, label):
    """The one artist whose label begins so."""
    (artist,) = [artist for artist in ax.get_children() if str(artist.get_label()).startswith(label)]
    return artist


def band_at(ax, label, x):
    """The lower and upper edge of a filled band at one of its own values of x."""
    vertices = drawn(ax, label).get_paths()[0].vertices
    heights = vertices[np.isclose(vertices[:, 0], x), 1]
    return heights.min(), heights.max()


def rendered_texts(plot):
    """Every text that a render draws, once each."""
    figure, seen, draw = plot.figure, {}, Text.draw

    def record(text, renderer):
        if text.get_visible() and text.get_text().strip():
            seen[id(text)] = text
        draw(text, renderer)

    Text.draw = record
    try:
        figure.draw_without_rendering()
    finally:
        Text.draw = draw
    return list(seen.values())


def assert_legible(plot):
    """No two texts overlap, and none leaves the figure. Returns their strings."""
    texts, page = rendered_texts(plot), plot.figure.bbox.padded(1)
    boxes = [(text.get_text(), text.get_window_extent().padded(-0.5)) for text in texts]
    assert [name for name, box in boxes if not (page.contains(*box.min) and page.contains(*box.max))] == []
    assert [(a, b) for (a, one), (b, other) in itertools.combinations(boxes, 2) if one.overlaps(other)] == []
    return [name for name, _ in boxes]
