const byId = id => document.getElementById(id);
const [chooser, layerSlider, contextSlider] = ["view", "layer", "context"].map(byId);

function chooseView() {
  const view = explorer.views[chooser.selectedIndex];
  layerSlider.max = view.layers.length - 1;
  layerSlider.value = view.start;
  contextSlider.max = view.contexts.length - 1;
  contextSlider.value = contextSlider.max;
  showLayout();
}

function showLayout() {
  const view = explorer.views[chooser.selectedIndex];
  const layer = layerSlider.valueAsNumber, context = contextSlider.valueAsNumber;
  const points = view.points[context][layer], fit = view.fit[context][layer];
  byId("layer-value").textContent = view.layers[layer];
  byId("context-value").textContent = view.contexts[context];
  byId("readout").textContent = fit === null
    ? "No layout: a word is missing from this window."
    : `Fit ${fit.toFixed(2)}, in ${Math.round(100 * view.variance[context][layer])}% of the variance. `
      + `Shuffled control at the last context: ${view.control[layer]?.toFixed(2) ?? "undefined"}.`;
  const along = axis => view.edges.flatMap(([a, b]) => [points[a][axis], points[b][axis], null]);
  const frame = { range: [-1.3, 1.3], visible: false, fixedrange: true };
  Plotly.react("explorer-plot", [
    { x: along(0), y: along(1), mode: "lines", line: { color: "#B5B5B5", width: 1 }, hoverinfo: "skip" },
    {
      x: points.map(point => point[0]),
      y: points.map(point => point[1]),
      text: view.words,
      mode: view.labelled ? "markers+text" : "markers",
      textposition: points.map(point => point[1] < 0 ? "bottom center" : "top center"),
      marker: { color: view.colours, size: 10 },
      hoverinfo: "text",
    },
  ], {
    xaxis: { ...frame },
    yaxis: { ...frame, scaleanchor: "x" },
    margin: { l: 0, r: 0, t: 0, b: 0 },
    font: { family: explorer.font },
    showlegend: false,
  }, { displayModeBar: false, responsive: true });
}

explorer.views.forEach(view => chooser.add(new Option(view.name)));
chooser.addEventListener("change", chooseView);
layerSlider.addEventListener("input", showLayout);
contextSlider.addEventListener("input", showLayout);
chooseView();
