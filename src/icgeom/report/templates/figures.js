// A report's plotly.js takes a while to start, so it waits as text until a figure needs it.
function plotly() {
  if (!window.Plotly) {
    const script = document.createElement("script");
    script.textContent = document.getElementById("plotly-source").textContent;
    document.head.append(script);
  }
  return window.Plotly;
}

// With no toolbar, which would offer to upload the chart. Under a finger, dragging scrolls the page.
function plot(element, spec) {
  const dragging = matchMedia("(any-pointer: coarse)").matches ? { dragmode: false } : {};
  const { data, layout } = structuredClone(spec);
  const config = { displayModeBar: false, showSendToCloud: false, scrollZoom: false, showTips: false };
  plotly().react(element, data, { ...layout, ...dragging }, config);
}

// `content` gives the figure's { name, spec, csv } as they are now.
function offerDownloads(figure, content) {
  for (const button of figure.querySelectorAll("[data-save]")) {
    button.addEventListener("click", async () => {
      const format = button.dataset.save, { name, spec, csv } = content(), { width, height } = spec.layout;
      const link = document.createElement("a");
      link.href = format === "csv"
        ? `data:text/csv;charset=utf-8,${encodeURIComponent(csv)}`
        : await plotly().toImage(spec, { format, width, height, scale: format === "png" ? 3 : 1 });
      link.download = `${name}.${format}`;
      link.click();
    });
  }
}

// Each figure is drawn as it comes into view, or before printing.
const waiting = new Map();
const inView = new IntersectionObserver(entries => entries.forEach(entry => entry.isIntersecting && draw(entry.target)));

function drawWhenSeen(element, drawing) {
  waiting.set(element, drawing);
  inView.observe(element);
}

function draw(element) {
  inView.unobserve(element);
  waiting.get(element)?.();
  waiting.delete(element);
}

const scaled = new ResizeObserver(entries => entries.forEach(({ target: frame }) => {
  frame.style.setProperty("--scale", frame.clientWidth / frame.firstChild.offsetWidth || 1);
  frame.closest(".chart").classList.toggle("shrunk", frame.clientWidth < frame.firstChild.offsetWidth);
}));

for (const figure of document.querySelectorAll(".chart")) {
  const frame = figure.querySelector(".frame");
  const content = () => JSON.parse(figure.querySelector("script").textContent);
  scaled.observe(frame);
  drawWhenSeen(frame, () => plot(frame.firstChild, content().spec));
  // An image is of what is shown, with the reader's hidden series and zoom.
  offerDownloads(figure, () => {
    draw(frame);
    const { data, layout } = frame.firstChild;
    return { name: figure.id, spec: { data, layout }, csv: content().csv };
  });
  const enlarge = figure.querySelector(".enlarge");
  enlarge.addEventListener("click", () => enlarge.setAttribute("aria-pressed", figure.classList.toggle("enlarged")));
}

addEventListener("beforeprint", () => {
  const folded = document.querySelectorAll("main details:not([open])");
  folded.forEach(fold => fold.open = true);
  [...waiting.keys()].forEach(draw);
  addEventListener("afterprint", () => folded.forEach(fold => fold.open = false), { once: true });
});
