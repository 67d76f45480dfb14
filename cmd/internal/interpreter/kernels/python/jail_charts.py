"""Reads what a drawn matplotlib figure plots, in the form that E2B's clients expect of a chart."""

import re
import sys
from typing import Any, Dict, List, Optional, Tuple

from jail_display import MAX_ITEMS, is_a

Chart = Dict[str, Any]


class Axis:
    """Gives a position on an axis as the number, date or category that was plotted."""

    def __init__(self, axis: Any) -> None:
        self.axis = axis
        converter = type(axis.get_converter() if hasattr(axis, "get_converter") else axis.converter).__name__
        self.periods = converter == "PeriodConverter" and getattr(axis, "freq", None)
        self.scale: str = axis.get_scale()
        if "Date" in converter or self.periods:
            self.scale = "datetime"
        elif converter == "StrCategoryConverter":
            self.scale = "categorical"
            self.categories = {position: name for name, position in axis.get_units()._mapping.items()}
        self.ticks: List[float] = [float(tick) for tick in axis.get_ticklocs()]
        self.tick_labels: List[str] = [label.get_text() for label in axis.get_ticklabels()]

    def value(self, position: float) -> object:
        if position != position:
            return None
        if self.periods:  # pandas counts a regular series in its periods
            return sys.modules["pandas"].Period(ordinal=int(position), freq=self.periods).to_timestamp().isoformat()
        if self.scale == "datetime":
            return sys.modules["matplotlib.dates"].num2date(position).isoformat()
        if self.scale == "categorical":
            return self.categories.get(position, position)
        return position

    def name(self, position: float) -> str:
        """Names a bar or a box. One of a group stands beside its tick."""
        named = self.scale == "categorical" or is_a(self.axis.get_major_locator(), "matplotlib.ticker", "FixedLocator")
        if named and self.tick_labels:
            return min(zip(self.ticks, self.tick_labels), key=lambda tick: abs(tick[0] - position))[1]
        return str(self.value(position)) if self.scale == "datetime" else f"{position:g}"

    def titles(self, prefix: str) -> Chart:
        label = self.axis.get_label().get_text()
        unit = re.search(r"(?:\s\((.+)\)|\[(.+)\])\s*$", label)
        return {prefix + "_label": label or None, prefix + "_unit": unit and (unit[1] or unit[2])}

    def marks(self, prefix: str) -> Chart:
        ticks = [self.value(tick) for tick in self.ticks]
        return {prefix + "_scale": self.scale, prefix + "_ticks": ticks, prefix + "_tick_labels": self.tick_labels}


def label_of(artist: Any, otherwise: str) -> str:
    label: Optional[str] = artist.get_label()
    return label if label and not label.startswith("_") else otherwise  # matplotlib makes up those with _


def series(found: List[Tuple[Any, Any]], word: str, x: Axis, y: Axis) -> List[Chart]:
    if sum(len(points) for _, points in found) > MAX_ITEMS:
        raise ValueError("too many points")
    return [
        {"label": label_of(artist, f"{word} {i}"), "points": [[x.value(float(a)), y.value(float(b))] for a, b in points]}
        for i, (artist, points) in enumerate(found)
    ]


def bars(axes: Any, x: Axis, y: Axis) -> List[Chart]:
    elements = []
    for i, group in enumerate(group for group in axes.containers if is_a(group, "matplotlib.container", "BarContainer")):
        for bar in group:
            if getattr(group, "orientation", None) == "horizontal":
                label, value = y.name(bar.get_y() + bar.get_height() / 2), bar.get_width()
            else:
                label, value = x.name(bar.get_x() + bar.get_width() / 2), bar.get_height()
            # hist labels a group's first bar, and not the group.
            elements.append({"label": label, "group": label_of(group, label_of(group[0], f"Group {i}")), "value": value})
    return elements


def boxes(axes: Any, x: Axis, y: Axis) -> List[Chart]:
    elements = []
    for median in (line for line in axes.lines if hasattr(line, "jail_box")):
        stats, (start, end) = median.jail_box, median.get_xydata()
        label = x.name((start[0] + end[0]) / 2) if start[1] == end[1] else y.name((start[1] + end[1]) / 2)
        numbers = {"min": "whislo", "first_quartile": "q1", "median": "med", "third_quartile": "q3", "max": "whishi"}
        elements.append({"label": label, "outliers": stats.get("fliers", []), **{ours: stats[its] for ours, its in numbers.items()}})
    return elements


def slices(axes: Any) -> List[Chart]:
    # pie works in single precision, so further digits are noise.
    return [
        {"label": label_of(wedge, ""), "angle": round(float(abs(wedge.theta2 - wedge.theta1)), 4), "radius": wedge.r}
        for wedge in axes.patches
        if is_a(wedge, "matplotlib.patches", "Wedge")
    ]


def describe_axes(axes: Any) -> Chart:
    chart: Chart = {"type": "unknown", "title": axes.get_title() or None, "elements": []}
    if axes.name != "rectilinear":  # a polar or 3D plot has no x and y
        return chart
    if slices(axes):
        return {**chart, "type": "pie", "elements": slices(axes)}
    x, y = Axis(axes.xaxis), Axis(axes.yaxis)
    titles = {**x.titles("x"), **y.titles("y")}
    for kind, read in (("box_and_whisker", boxes), ("bar", bars)):
        elements = read(axes, x, y)
        if elements:
            return {**chart, **titles, "type": kind, "elements": elements}
    # A rule from axhline is not in the data's coordinates, and a legend's stand-in has no points.
    lines = [(line, line.get_xydata()) for line in axes.lines if line.get_transform() == axes.transData and len(line.get_xydata())]
    dots = [(group, group.get_offsets()) for group in axes.collections if is_a(group, "matplotlib.collections", "PathCollection")]
    if not lines and not dots:
        return chart
    elements = series(dots, "Group", x, y) + series(lines, "Line", x, y)
    return {**chart, **titles, **x.marks("x"), **y.marks("y"), "type": "scatter" if dots else "line", "elements": elements}


def describe(figure: Any) -> Chart:
    charts = [describe_axes(axes) for axes in figure.axes if axes.get_label() != "<colorbar>"]
    title = figure._suptitle.get_text() if figure._suptitle else None
    if len(charts) == 1:
        return {**charts[0], "title": charts[0]["title"] or title}
    return {"type": "superchart" if charts else "unknown", "title": title, "elements": charts}
