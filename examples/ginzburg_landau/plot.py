"""Draw the flow without and with control, from the files that `train` leaves in this folder.

Usage: python plot.py [PICTURE]
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

ACTUATORS = [-9, -6, -3, 0, 3, 6]
RUNS = {"uncontrolled": "#b2182b", "controlled": "#2166ac"}


def main(picture: str = "ginzburg-landau.png") -> None:
    figure = Figure(figsize=(8, 6.4), layout="constrained")
    *fields, costs = figure.subplots(3, sharex=True, height_ratios=[1, 1, 0.7])
    tables = {name: np.loadtxt(f"{name}.dat") for name in RUNS}
    header = Path("controlled.dat").read_text().partition("\n")[0]
    x = np.array(header.partition("=")[2].split(), float)
    limit = np.abs(tables["uncontrolled"][:, 2:]).max()
    for axes, (name, table) in zip(fields, tables.items(), strict=True):
        t, cost, field = table[:, 0], table[:, 1], table[:, 2:]
        mesh = axes.pcolormesh(
            t, x, field.T, cmap="RdBu_r", vmin=-limit, vmax=limit, shading="gouraud"
        )
        axes.set_title(f"{name.capitalize()}: mean cost {cost.mean():.3g}", loc="left")
        axes.set_ylabel("x")
        costs.semilogy(t, cost, color=RUNS[name], label=name)
    fields[1].plot([t[0]] * len(ACTUATORS), ACTUATORS, "k>", ms=4, clip_on=False, label="actuators")
    fields[1].legend(loc="upper right", frameon=False)
    figure.colorbar(mesh, ax=fields, label="Re q", aspect=35)
    costs.set(xlabel="t", ylabel="cost", xlim=(t[0], t[-1]))
    costs.legend(loc="center right", frameon=False)
    costs.grid(alpha=0.25)
    figure.savefig(picture, dpi=110)


if __name__ == "__main__":
    main(*sys.argv[1:])
