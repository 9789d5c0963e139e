"""Plots the CSV file of `fashion_mnist --compare`: plot_curves.py CURVES.csv OUT.png"""

import csv
import sys
from collections import defaultdict

import matplotlib.pyplot as plt

curves = defaultdict(list)
with open(sys.argv[1], newline="") as file:
    for row in csv.DictReader(file):
        curves[row["optimizer"]].append((int(row["step"]), float(row["loss"])))

figure, panels = plt.subplots(-(-len(curves) // 7), 7, figsize=(14, 7.5), sharex=True, sharey=True, layout="constrained")
for panel, (name, curve) in zip(panels.flat, curves.items()):
    for other in curves.values():
        panel.plot(*zip(*other), color="0.88", linewidth=0.6)
    panel.plot(*zip(*curve), color="C0")
    panel.set(title=name, ylim=(0.1, 0.9))
for panel in panels.flat[len(curves):]:
    panel.remove()
figure.supxlabel("step")
figure.supylabel("training loss")
figure.savefig(sys.argv[2], dpi=90)
