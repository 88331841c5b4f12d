"""A section's ratios as a bar chart. Equal rows give equal bytes."""

from __future__ import annotations

import io
import re
from collections.abc import Sequence
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from report import show_ratio
from section import Row

AHEAD, BEHIND = "#2a7ab0", "#d1603d"
INCHES_PER_ROW = 0.2


def plot(rows: Sequence[Row], path: Path) -> None:
    """Leaves no file if no row has a ratio."""
    rated = sorted(((row.ratio, row) for row in rows if row.ratio), key=lambda pair: pair[0])
    if not rated:
        path.unlink(missing_ok=True)
        return
    ratios = [ratio for ratio, _ in rated]
    peers = sorted({row.peer for _, row in rated})
    methods = sorted({row.method for _, row in rated})
    style = {"svg.fonttype": "none", "svg.hashsalt": "raddle", "font.size": 8}
    with matplotlib.rc_context(style | {"font.sans-serif": ["DejaVu Sans"]}):
        figure = Figure((7, 0.7 + INCHES_PER_ROW * len(rated)), layout="constrained")
        axes = figure.subplots()
        axes.set_xscale("log", base=2)
        colours = [AHEAD if ratio >= 1 else BEHIND for ratio in ratios]
        bars = axes.barh(range(len(rated)), [r - 1 for r in ratios], left=1, color=colours)
        axes.bar_label(bars, [show_ratio(row) for _, row in rated], padding=3)
        labels = [row.job + f", {row.peer}" * (len(peers) > 1) for _, row in rated]
        axes.set_yticks(range(len(rated)), labels)
        axes.tick_params(left=False)
        axes.set_xlim(min(*ratios, 1) / 1.4, max(*ratios, 1) * 1.6)
        axes.set_ylim(-0.6, len(rated) - 0.4)
        axes.xaxis.set_major_formatter("{x:g}")
        axes.axvline(1, color="black", linewidth=0.8)
        axes.spines[["left", "top", "right"]].set_visible(False)
        beside = peers[0] if len(peers) == 1 else "the peer"
        axes.set_xlabel(f"Raddle's lead over {beside}, {' or '.join(methods)}")
        figure.savefig(text := io.StringIO(), format="svg", metadata={"Date": None})
    path.write_text(re.sub(r"\s*\n\s*", "\n", text.getvalue()))
