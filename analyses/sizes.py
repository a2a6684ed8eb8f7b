"""Do mixing, priors and patching look the same in larger models? Usage: python analyses/sizes.py [MODEL ...]"""

import sys

from plotly.subplots import make_subplots

import icgeom

# Each line is a claim's own requirement: what it measures, less its control.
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

sweep = icgeom.sweep("sizes", overrides={"sweep.models": sys.argv[1:]} if sys.argv[1:] else None)
models = [str(model) for model in sweep.table.model.values]
claims = [sweep.results(model).claims for model in models]

figure = make_subplots(1, len(PANELS), subplot_titles=list(PANELS))
for column, lines in enumerate(PANELS.values(), 1):
    legend = f"legend{column + 1}"
    for place, (name, claim) in enumerate(lines.items()):
        found = [each[claim] for each in claims]
        values = [each.requirements[-1].estimate for each in found]
        print(f"{name}:", "; ".join(f"{value} {each.verdict}" for value, each in zip(values, found, strict=True)))
        errors = {"array": [v.high - v.value for v in values], "arrayminus": [v.value - v.low for v in values]}
        x = [number + 0.06 * (place - (len(lines) - 1) / 2) for number in range(len(models))]
        style = {"name": name, "legend": legend, "line_color": COLOURS[place], "mode": "lines+markers"}
        figure.add_scatter(x=x, y=[v.value for v in values], error_y=errors | {"width": 3}, row=1, col=column, **style)
    figure.add_hline(found[0].requirements[-1].bar, line_dash="dash", line_width=1, opacity=1, row=1, col=column)
    figure.update_layout({legend: {"x": figure.get_subplot(1, column).xaxis.domain[0], "y": -0.12, "yanchor": "top"}})
figure.update_xaxes(tickvals=list(range(len(models))), ticktext=[model.rpartition("/")[2] for model in models])
figure.update_yaxes(rangemode="tozero")
figure.update_layout(template="simple_white", width=1150, height=510, margin={"l": 45, "r": 15, "t": 40})
figure.write_html(sweep.path / "sizes.html")
