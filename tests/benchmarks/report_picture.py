"""Draws docs/performance.png: the time and the memory of a step, beside the peers'."""

import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from PIL import Image
from report_measure import Run
from report_tables import number, ratio

OURS, THEIRS = "#1565c0", "#a7b0b8"
# Each group's title, and its row in python_steps.py.
GROUPS = {
    "AdamW": "GPT-2 small",
    "With\nclipping": "GPT-2 small, clipped",
    "With 8-bit\nstate": "GPT-2 small, 8-bit state",
}


def bars(panel: Any, values: Mapping[str, float], labels: list[str], longest: float) -> None:
    """gradstep's value is the first. A bar beyond `longest` is cut there, and shows a break."""
    names = ["gradstep", *list(values)[1:]]
    lengths = [min(value, longest) for value in values.values()]
    colours = [OURS] + [THEIRS] * (len(values) - 1)
    panel.bar_label(panel.barh(names, lengths, 0.72, color=colours), labels, padding=5)
    for y, value in enumerate(values.values()):
        if value > longest:
            panel.plot([0.88 * longest, 0.92 * longest], [y + 0.4, y - 0.4], color="white", lw=4)
    panel.set(ylim=(len(values) - 0.5, -0.5), xticks=[])
    panel.tick_params(length=0, pad=6)
    panel.spines[["top", "right", "bottom"]].set_visible(False)


def draw(about: Mapping[str, str], run: Run, path: Path) -> None:
    groups = {title: run["steps"][row] for title, row in GROUPS.items()}
    memory = {name: figures["step"] / 1e3 for name, figures in run["memory"].items()}
    most_ms, most_gb = 1.2 * max(groups["AdamW"].values()), max(memory.values())
    figure = Figure(figsize=(9, 4.3), dpi=112)
    panels = figure.subplots(
        len(groups), 2, width_ratios=[8, 5], height_ratios=[len(each) for each in groups.values()]
    )
    figure.subplots_adjust(left=0.29, right=0.99, top=0.83, bottom=0.12, wspace=0.05, hspace=0.22)
    for (left, right), (title, times) in zip(panels, groups.items(), strict=True):
        ours, *theirs = times.values()
        labels = [f"{number(ms)} ms ({ratio(ms, ours)} ×)" for ms in theirs]
        bars(left, times, [f"{number(ours)} ms", *labels], most_ms)
        left.set_xlim(0, 1.8 * most_ms)
        sizes = {name: memory[name] for name in times}
        bars(right, sizes, [f"{gb:.2f} GB" for gb in sizes.values()], most_gb)
        right.set(xlim=(0, 1.45 * most_gb), yticks=[])
        figure.text(0.015, left.get_position().y1 - 0.015, title, va="top", weight="bold")
    panels[0, 0].set_title("Time (and as a multiple of gradstep's)", loc="left", size=11)
    panels[0, 1].set_title("Peak memory, with the model", loc="left", size=11)
    headline = "One optimizer step on GPT-2 small (124M parameters), on a CPU. Shorter is better."
    figure.text(0.015, 0.93, headline, size=12, weight="bold")
    footer = (
        f"{about['CPU']}, {about['Threads']} threads; from Python, with PyTorch {about['PyTorch']}."
        "\nbitsandbytes and torchao are made mainly for GPUs."
    )
    figure.text(0.015, 0.02, footer, size=9, color="0.35")
    figure.savefig(buffer := io.BytesIO(), format="png")
    Image.open(buffer).convert("RGB").quantize(128).save(path, optimize=True)
