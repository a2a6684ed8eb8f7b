// The address holds what the reader has chosen, and the controls and the picture are both made from it.
const explorer = document.getElementById("explorer");
const controls = explorer.querySelector("form").elements, stage = explorer.querySelector(".plot");
const { sources, views, mostLabels, font } = JSON.parse(explorer.querySelector("script").textContent);
const FONT_SIZE = 12, REACH = 0.78;
let chosen = new URLSearchParams(location.search);

const dot = (one, other) => one.reduce((sum, value, place) => sum + value * other[place], 0);
const markup = text => text.replace(/[&<>$]/g, sign => `&#${sign.charCodeAt(0)};`);

function nearest(values, key, otherwise) {
  const wanted = parseFloat(chosen.get(key)), gap = value => Math.abs(value - (isNaN(wanted) ? otherwise : wanted));
  return values.reduce((best, value) => gap(value) < gap(best) ? value : best);
}

function currentState() {
  const view = views.find(each => each.name === chosen.get("task")) ?? views[0], source = sources[view.source];
  const x = nearest(source.components, "x", view.plane[0]);
  return {
    view, source, x,
    y: nearest(source.components.filter(each => each !== x), "y", view.plane[1]),
    sample: nearest([...source.samples.keys()], "sample", 0),
    layer: nearest(source.layers, "layer", source.layer),
    context: nearest(source.contexts.task, "context", source.contexts.task.at(-1)),
  };
}

function setControls(state) {
  const { view, source } = state, components = source.components.map(each => [`PC${each}`, each]);
  const options = {
    task: views.map(each => [each.name, each.name]),
    sample: source.samples.map((name, place) => [name, place]),
    x: components,
    y: components.filter(([, each]) => each !== state.x),
  };
  for (const [name, pairs] of Object.entries(options)) {
    controls[name].replaceChildren(...pairs.map(pair => new Option(...pair)));
    controls[name].value = name === "task" ? view.name : state[name];
  }
  for (const [name, values] of [["layer", source.layers], ["context", source.contexts.task]]) {
    Object.assign(controls[name], { max: values.length - 1, value: values.indexOf(state[name]) });
    controls[name].ariaValueText = explorer.querySelector(`[data-shows=${name}]`).textContent = state[name];
  }
}

function fromFloat16(bits) {
  const sign = bits >> 15 ? -1 : 1, power = (bits >> 10) & 31, digits = bits & 1023;
  return power === 31 ? NaN : sign * (power ? 1024 + digits : 2 * digits) * 2 ** (power - 25);
}

// A control is recorded at fewer contexts than its task.
const contextOf = ({ source, context }, condition) => source.contexts[condition].find(each => each >= context);

// Scores are stored as [sample, context, layer, component, node].
function scores(state, condition, component) {
  const { source } = state, nodes = source.colours.length, contexts = source.contexts[condition];
  const bytes = source[`${condition}Bytes`] ??= atob(source[condition]);
  const cell = (state.sample * contexts.length + contexts.indexOf(contextOf(state, condition))) * source.layers.length + source.layers.indexOf(state.layer);
  const start = 2 * nodes * (cell * source.components.length + source.components.indexOf(component));
  return Array.from({ length: nodes }, (_, node) => fromFloat16(bytes.charCodeAt(start + 2 * node) | bytes.charCodeAt(start + 2 * node + 1) << 8));
}

// The nodes that are there, turned to match the graph, and their Procrustes fit: (σ₁ + σ₂)² = ‖M‖² + 2 √det(MMᵀ).
function layoutOf(state, condition) {
  const whole = [state.x, state.y].map(component => scores(state, condition, component));
  const nodes = [...whole[0].keys()].filter(node => !isNaN(whole[0][node] + whole[1][node]));
  const present = axis => {
    const values = nodes.map(node => axis[node]), mean = values.reduce((sum, value) => sum + value, 0) / nodes.length;
    return values.map(value => value - mean);
  };
  const [u, v] = whole.map(present), targets = state.view.axes.map(present), variance = dot(u, u) + dot(v, v);
  if (!(variance > 0)) return null;
  const [p, q] = [u, v].map(axis => targets.map(target => dot(axis, target)));
  const size = variance * dot(targets.flat(), targets.flat());
  const fit = (dot(p, p) + dot(q, q) + 2 * Math.sqrt(Math.max(0, dot(p, p) * dot(q, q) - dot(p, q) ** 2))) / size;
  const mirror = p[0] * q[1] < p[1] * q[0] ? -1 : 1, angle = Math.atan2(p[1] - mirror * q[0], p[0] + mirror * q[1]);
  const [cos, sin] = [Math.cos(angle), Math.sin(angle)];
  const axes = [u.map((a, node) => a * cos - mirror * v[node] * sin), u.map((a, node) => a * sin + mirror * v[node] * cos)];
  const ends = axes.map(axis => [Math.min(...axis), Math.max(...axis)]), span = Math.max(...ends.map(([low, high]) => high - low));
  const [x, y] = axes.map((axis, place) => axis.map(value => REACH * (2 * value - ends[place][0] - ends[place][1]) / span));
  return { nodes, x, y, fit, variance };
}

// Each word takes the nearest free place round its point. Sizes are in pixels, from the panel's middle.
function labelsOf(layout, words, half) {
  const ruler = Object.assign(document.createElement("canvas").getContext("2d"), { font: `${FONT_SIZE}px ${font}` });
  const taken = layout.x.map((x, node) => [x * half, layout.y[node] * half, 5, 5]);
  return words.map((word, node) => {
    const [x, y] = taken[node], width = ruler.measureText(word).width / 2 + 2, height = FONT_SIZE / 2 + 2;
    let best = { cost: Infinity };
    for (let distance = 0; distance < half && best.cost > distance; distance += 6) {
      for (let turn = 0; turn < 16; turn++) {
        const angle = Math.atan2(y, x) + turn * Math.PI / 8, [cos, sin] = [Math.cos(angle), Math.sin(angle)];
        const length = distance + Math.min((width + 5) / Math.abs(cos), (height + 5) / Math.abs(sin));
        const [left, up] = [x + length * cos, y + length * sin];
        const covered = taken.reduce((sum, [a, b, w, h]) => sum + Math.max(0, width + w - Math.abs(left - a)) * Math.max(0, height + h - Math.abs(up - b)), 0);
        const outside = Math.max(0, Math.abs(left) + width - half) + Math.max(0, Math.abs(up) + height - half);
        const cost = 50 * (covered + 3 * outside) + distance + Math.min(turn, 16 - turn) / 4;
        if (cost < best.cost) best = { cost, left, up, distance };
      }
    }
    taken.push([best.left, best.up, width, height]);
    const place = best.distance > 6
      ? { ax: best.left - x, ay: y - best.up, arrowhead: 0, arrowwidth: 0.6, arrowcolor: "#777" }
      : { showarrow: false, xshift: best.left - x, yshift: best.up - y };
    return { text: markup(word), x: layout.x[node], y: layout.y[node], borderpad: 0, borderwidth: 0, bgcolor: "#ffffffbf", name: "word", ...place };
  });
}

function explorerContent() {
  const state = currentState(), { view, source } = state, allWords = source.words[state.sample] ?? source.words[0];
  const width = stage.clientWidth, isStacked = width < 560, side = isStacked ? width - 2 : (width - 22) / 2, head = 42;
  const height = (isStacked ? 2 : 1) * (side + head);
  const data = [], annotations = [], said = [], rows = [["condition", "word", "x", "y", "fit"]];
  const layout = { width, height: height + 2, margin: { l: 1, r: 1, t: 1, b: 1 }, font: { family: font, size: FONT_SIZE }, showlegend: false, annotations };
  ["task", "control"].forEach((condition, place) => {
    const suffix = place ? "2" : "", refs = { xref: `x${suffix}`, yref: `y${suffix}` }, on = { xaxis: refs.xref, yaxis: refs.yref };
    const frame = { range: [-1, 1], fixedrange: true, showticklabels: false, showgrid: false, zeroline: false, mirror: true, linecolor: "#ddd" };
    const left = isStacked ? 0 : place * (side + 20), bottom = isStacked ? (1 - place) * (side + head) : 0;
    layout[`xaxis${suffix}`] = { ...frame, anchor: refs.yref, domain: [left / (width - 2), (left + side) / (width - 2)] };
    layout[`yaxis${suffix}`] = { ...frame, anchor: refs.xref, domain: [bottom / height, (bottom + side) / height] };
    const found = layoutOf(state, condition), context = contextOf(state, condition);
    const name = `${place ? "Shuffled control" : "The task"} after ${context} words`;
    const score = found ? `fit ${found.fit.toFixed(2)}, in ${Math.round(100 * found.variance)}% of the variance` : "no layout";
    said.push(`${name}: ${score}.`);
    annotations.push({ ...refs, text: `${name}<br>${score}`, x: 0, y: 1, yanchor: "bottom", showarrow: false });
    const places = new Map(found?.nodes.map((node, at) => [node, at])), words = [...places.keys()].map(node => allWords[node]);
    const edges = view.edges.filter(edge => edge.every(node => places.has(node)));
    const along = axis => edges.flatMap(edge => [...edge.map(node => found[axis][places.get(node)]), null]);
    data.push({ ...on, x: along("x"), y: along("y"), mode: "lines", line: { color: "#B5B5B5", width: 1 }, hoverinfo: "skip" });
    if (place && context !== state.context) said.push(`The page has the control only after ${source.contexts.control.join(" and ")} words.`);
    if (!found) return said.push("Too many words are missing from this window, or their means are only noise.");
    const missing = allWords.filter((_, node) => !places.has(node));
    if (missing.length) said.push(`Too rare in this window to be placed: ${missing.length > mostLabels ? `${missing.length} words` : missing.join(", ")}.`);
    const marker = { color: found.nodes.map(node => source.colours[node]), size: words.length > mostLabels ? 5 : 9 };
    data.push({ ...on, x: found.x, y: found.y, mode: "markers", marker, hovertext: words.map(markup), hoverinfo: "text" });
    if (words.length <= mostLabels) annotations.push(...labelsOf(found, words, side / 2).map(label => ({ ...label, ...refs })));
    // A spreadsheet would run a word that looks like a formula.
    const cell = word => `"${word.replace(/^\s*[=+@-]/, "'$&").replaceAll('"', '""')}"`;
    rows.push(...words.map((word, node) => [condition, cell(word), ...[found.x[node], found.y[node], found.fit].map(each => each.toFixed(4))]));
  });
  const thinned = source.isThinned ? " To keep the page small, some single samples or layers are left out." : "";
  const chosenPart = `${source.samples[state.sample]}, layer ${state.layer}, PC${state.x} and PC${state.y}`;
  const caption = `${view.name}, ${chosenPart}. ${said.join(" ")}${thinned}`;
  const name = `${view.name} ${chosenPart} after ${state.context} words`.replace(/[^\p{L}\p{N}]+/gu, "_");
  return { name, title: `${markup(view.name)}<br>${chosenPart}`, spec: { data, layout }, csv: `\ufeff${rows.map(row => `${row.join()}\r\n`).join("")}`, caption };
}

// A saved image has no caption, so it gets a title.
function titledContent() {
  const content = explorerContent(), { layout } = content.spec, room = 46;
  layout.title = { text: content.title, font: { size: FONT_SIZE + 2 }, x: 0.5, y: 1, yanchor: "top", pad: { t: 18 } };
  layout.margin.t += room;
  layout.height += room;
  return content;
}

function showExplorer() {
  setControls(currentState());
  const { spec, caption } = explorerContent();
  explorer.querySelector(".readout").textContent = caption;
  if (!waiting.has(stage)) plot(stage, spec);
}

explorer.addEventListener("input", ({ target }) => {
  const { source } = currentState(), values = { layer: source.layers, context: source.contexts.task }[target.name];
  chosen.set(target.name, values ? values[target.value] : target.value);
  showExplorer();
});
// On "change", since browsers limit how often the address may be written.
explorer.addEventListener("change", () => history.replaceState(null, "", `?${chosen}#explorer`));
addEventListener("popstate", () => {
  chosen = new URLSearchParams(location.search);
  showExplorer();
});
addEventListener("resize", () => stage.layout && stage.layout.width !== stage.clientWidth && showExplorer());
drawWhenSeen(stage, () => plot(stage, explorerContent().spec));
offerDownloads(explorer, titledContent);
showExplorer();
