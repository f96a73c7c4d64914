"""Draws the results by family: `plot.py OUTPUT.png < results.json`. It has its own environment."""

import json
import sys

import numpy as np
from matplotlib import pyplot

_TITLES = ("Gap closed, smallest log (%)", "Gap closed, largest log (%)", "Lowest coverage (%)")

groups = json.load(sys.stdin)
figure, axes = pyplot.subplots(len(groups), 3, figsize=(11, 10), sharex="col", sharey="row", layout="tight")
for row_axes, (label, families) in zip(axes, groups.items(), strict=True):
    names, gaps, peer_gaps, coverage = zip(*families, strict=True)
    for axis, size in zip(row_axes, (0, -1), strict=False):
        own, peer = (100 * np.array([means[size] for means in column]) for column in (gaps, peer_gaps))
        axis.hlines(names, own, peer, color="silver", zorder=1)
        axis.scatter(peer, names, marker="x", color="tab:orange", label="better tuned peer")
        axis.scatter(own, names, color="tab:blue", label="qdepot", s=18)
    row_axes[2].axvline(90, color="silver", zorder=1)
    row_axes[2].scatter(100 * np.array(coverage), names, color="tab:blue", s=18)
    row_axes[0].set(ylabel=label, ylim=(len(names) - 0.5, -0.5))
    for axis, title in zip(row_axes, _TITLES, strict=True):
        axis.set_title(title, fontsize=10)
        axis.grid(axis="y", color="whitesmoke", zorder=0)
        axis.set_axisbelow(True)
        axis.tick_params(labelbottom=True, labelsize=9)
axes[0, 1].legend(loc="upper left")
figure.savefig(sys.argv[1], dpi=90)
