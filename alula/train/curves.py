"""A run's curves, as a picture."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from alula.files import atomic

# Title, keys, and the y scale.
_PANELS = (
    ("Success", ("train/success", "validation/success"), "linear"),
    ("Final error (m)", ("train/final_error_m", "validation/final_error_m"), "log"),
    ("Episode return", ("train/episode_return",), "linear"),
    ("Level", ("curriculum/level",), "linear"),
    ("Gradient", ("train/gradient_norm",), "log"),
    ("Value loss", ("train/loss/value",), "log"),
    ("Critic loss", ("train/critic_loss",), "log"),
    ("Q value", ("train/q_value",), "linear"),
    ("Approximate KL", ("train/approx_kl",), "linear"),
    ("Entropy", ("train/entropy",), "linear"),
)


def draw_curves(rows: Sequence[Mapping[str, Any]], path: Path) -> None:
    """Automatic layout, minor ticks and typeset powers would take longer than a short run's learning."""
    panels = [panel for panel in _PANELS if any(key in row for key in panel[1] for row in rows)]
    warm_steps = [row["step"] for row in rows if row["engine"] != rows[-1]["engine"]]
    figure = Figure(figsize=(12, 6))
    figure.subplots_adjust(left=0.06, right=0.98, bottom=0.08, top=0.95, wspace=0.3, hspace=0.3)
    for place, (title, keys, scale) in enumerate(panels, start=1):
        axes = figure.add_subplot(2, -(-len(panels) // 2), place, yscale=scale)
        for key in keys:
            having, source = [row for row in rows if key in row], key.split("/")[0]
            style = "o-" if source == "validation" else "-"
            axes.plot([row["step"] / 1e6 for row in having], [row[key] for row in having], style, label=source, lw=1)
        if warm_steps:
            axes.axvline(warm_steps[-1] / 1e6, color="grey", linestyle=":", label="Genesis takes over")
        axes.set_title(title, y=1)
        axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        axes.yaxis.set_major_locator(LogLocator(numticks=6) if scale == "log" else MaxNLocator(5, steps=[1, 2, 5, 10]))
        axes.yaxis.set_minor_locator(NullLocator())
        axes.yaxis.set_major_formatter("{x:g}")
        if place == 1:
            axes.legend(loc="lower right")
    figure.supxlabel("million steps", fontsize="medium")
    with atomic(path) as draft:
        figure.savefig(draft, dpi=90, pil_kwargs={"compress_level": 3})
