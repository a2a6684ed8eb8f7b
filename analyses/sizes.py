"""Do mixing, priors and patching look the same in larger models? Usage: python analyses/sizes.py [MODEL ...]"""

import sys

import numpy as np
from plotly.subplots import make_subplots

import icgeom

# Each line has a name and a claim's id. It shows that claim's last requirement: a measure less its control.
PANELS = {
    "Mixing: gain over shuffled": {
        "the grid, as read": "structure.grid+objects+0",
        "the grid, from context alone": "beyond_mixing.grid+objects+0",
        "the ring, taught in pairs": "structure.ring+objects+0",
    },
    "Priors: gain of a random weekday order": {
        "as a ring": "structure.weekdays+weekdays+0",
        "in the chosen eigenspace": "imprint.weekdays+weekdays+0",
    },
    "Patching: effect over control": {
        "the grid's transplant − placebo": "causal_context.grid+objects+0",
        "the weekdays' transplant − placebo": "causal_context.weekdays+weekdays+0",
        "the grid's PC1–2 − placebo": "causal_placebo.grid+objects+0",
        "the weekdays' PC3–4 − placebo": "causal_placebo.weekdays+weekdays+0",
        "the grid's PC1–2 − lookup": "causal_lookup.grid+objects+0",
        "the weekdays' PC3–4 − lookup": "causal_lookup.weekdays+weekdays+0",
    },
}
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")


def draw_line(figure, column, name, estimates, *, colour, shift):
    """An estimate for each model. The `shift` sideways keeps the bars of several lines apart."""
    value, low, high = np.transpose(estimates)
    figure.add_scatter(
        x=np.arange(len(estimates)) + shift,
        y=value,
        error_y={"array": high - value, "arrayminus": value - low, "width": 3},
        name=name,
        legend=f"legend{column + 1}",
        line_color=colour,
        mode="lines+markers",
        row=1,
        col=column,
    )


def draw_panel(figure, column, lines, results):
    """Draw and print the `lines`, from each model's `results`. The dashed line is the last claim's bar."""
    middle = (len(lines) - 1) / 2
    for place, (name, claim_id) in enumerate(lines.items()):
        claims = [each.claims[claim_id] for each in results]
        estimates = [claim.requirements[-1].estimate for claim in claims]
        outcomes = [f"{estimate} {claim.verdict}" for estimate, claim in zip(estimates, claims, strict=True)]
        print(f"{name}:", "; ".join(outcomes))
        draw_line(figure, column, name, estimates, colour=COLOURS[place], shift=0.06 * (place - middle))

    bar = claims[0].requirements[-1].bar
    figure.add_hline(bar, line_dash="dash", line_width=1, opacity=1, row=1, col=column)
    left_edge = figure.get_subplot(1, column).xaxis.domain[0]
    figure.update_layout({f"legend{column + 1}": {"x": left_edge, "y": -0.12, "yanchor": "top"}})


if __name__ == "__main__":
    overrides = {"sweep.models": sys.argv[1:]} if len(sys.argv) > 1 else None
    sweep = icgeom.sweep("sizes", overrides=overrides)
    models = [str(model) for model in sweep.table.model.values]
    results = [sweep.results(model) for model in models]

    figure = make_subplots(rows=1, cols=len(PANELS), subplot_titles=list(PANELS))
    for column, lines in enumerate(PANELS.values(), start=1):
        draw_panel(figure, column, lines, results)
    short_names = [model.rpartition("/")[2] for model in models]
    figure.update_xaxes(tickvals=list(range(len(models))), ticktext=short_names)
    figure.update_yaxes(rangemode="tozero")
    figure.update_layout(template="simple_white", width=1150, height=510, margin={"l": 45, "r": 15, "t": 40})
    figure.write_html(sweep.path / "sizes.html")
