// What all charts share: their place in the page, their look, and when Plotly draws them.

const FAR_MILLISECONDS = 15000;
const DOUBLE_CLICK_MILLISECONDS = 300;
const plotsWanted = new Map(); // by element id: what the chart rests on, and how to make it
const plotsDrawn = new WeakMap(); // by element: what it rested on
const zooms = new Map(); // by element id: the `view` that the reader has zoomed in on, and the axes' ranges
let dragged = null; // the chart on which a button is held. Drawing it would break off the drag.

function colour(name) {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
}

function seriesColour(place) {
  const colours = colour("series").split(",");
  return colours[place % colours.length].trim();
}

/** Plotly reads some tags and entities in its labels. */
function plain(text) {
  return String(text).replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
}

/** `make` gives `traces` and the axes `x` and `y`. It is called again only when `grounds` change. */
function chart(id, description, grounds, make) {
  plotsWanted.set(id, { grounds: JSON.stringify([grounds, colour("card")]), make });
  return h(
    "div",
    { class: "controls zoomable" },
    h("div", { id, class: "chart", "data-chart": true, role: "img", "aria-label": description }),
    zooms.has(id) && h("button", { "data-unzoom": id }, "Reset the zoom"),
  );
}

/** In the page and not in the chart, where it would take a phone's whole width. */
function legend(entries) {
  const one = ([mark, tint, text]) =>
    h("span", null, h("i", { style: `color: ${tint}`, "aria-hidden": "true" }, mark), text);
  return h("div", { class: "legend" }, entries.map(one));
}

/** Each point has `x`, `y`, a `text` for hovering and the `trial` that a click opens. Null breaks a line. */
function trace(points, style) {
  const column = (name) => points.map((point) => point?.[name] ?? null);
  const hovering = { hovertext: column("text"), hoverinfo: "text", customdata: column("trial") };
  return { type: "scatter", x: column("x"), y: column("y"), ...hovering, ...style };
}

function axis(title, settings) {
  const lines = { gridcolor: colour("line"), zeroline: false };
  return { title: { text: plain(title), standoff: 6 }, automargin: true, ...lines, ...settings };
}

function epochAxis(count) {
  return axis("epoch", {
    dtick: Math.ceil(count / 10),
    tick0: 0,
    range: [-0.5, count - 0.5],
    showgrid: false,
  });
}

function dottedLine(x, tint) {
  const line = { color: colour(tint), dash: "dot", width: 1.5 };
  return { type: "line", x0: x, x1: x, yref: "paper", y0: 0, y1: 1, line };
}

/** Without `zoom`, the chart goes back to its own ranges. */
function setZoom(element, zoom) {
  if (zoom) zooms.set(element.id, { ...zoom, view: plotsDrawn.get(element).view });
  else zooms.delete(element.id);
  plotsDrawn.get(element).grounds = null;
  setTimeout(render);
}

/** Plotly would itself drop a zoom whenever an axis's own range changes, as it does with new epochs. */
function listenToPlot(element) {
  let opening;
  element.on("plotly_click", ({ points: [{ customdata }] }) => {
    clearTimeout(opening);
    if (!Number.isInteger(customdata)) return;
    opening = setTimeout(() => (location.hash = `trial/${customdata}`), DOUBLE_CLICK_MILLISECONDS);
  });
  element.on("plotly_doubleclick", () => {
    clearTimeout(opening);
    const whole = { autorange: true, range: undefined };
    setZoom(element, zooms.has(element.id) ? null : { yaxis: whole });
  });
  element.on("plotly_relayout", (changes) => {
    const moved = ["xaxis", "yaxis"].filter((name) =>
      Object.keys(changes).some((key) => key.startsWith(name)),
    );
    const ranges = moved.map((name) => [name, { autorange: false, range: [...element.layout[name].range] }]);
    if (moved.length) setZoom(element, { ...zooms.get(element.id), ...Object.fromEntries(ranges) });
  });
  element.addEventListener("pointerdown", () => (dragged = element));
}

for (const event of ["pointerup", "pointercancel"]) addEventListener(event, () => (dragged = null));

addEventListener("click", ({ target }) => {
  if (target.dataset?.unzoom) setZoom(document.getElementById(target.dataset.unzoom), null);
});

function drawPlot(element, { traces, x, y, shapes = [], view }) {
  if (zooms.get(element.id)?.view !== view && zooms.delete(element.id)) setTimeout(render);
  const zoom = structuredClone(zooms.get(element.id));
  const isTouched = matchMedia("(pointer: coarse)").matches; // there a drag has to scroll the page
  const layout = {
    xaxis: { ...x, ...zoom?.xaxis, fixedrange: isTouched },
    yaxis: { ...y, ...zoom?.yaxis, fixedrange: isTouched },
    shapes,
    width: element.clientWidth,
    height: element.clientHeight,
    margin: { l: 8, r: 8, t: 8, b: 8 },
    font: { family: "system-ui, sans-serif", size: 12, color: colour("soft") },
    paper_bgcolor: colour("card"),
    plot_bgcolor: colour("card"),
    showlegend: false,
    hovermode: "closest",
    hoverdistance: 60,
    hoverlabel: { bgcolor: colour("card"), bordercolor: colour("faint"), font: { color: colour("ink") } },
    dragmode: isTouched ? false : "zoom",
  };
  const isNew = !plotsDrawn.has(element);
  Plotly.react(element, traces, layout, { displayModeBar: false, showTips: false, doubleClick: false });
  if (isNew && !isTouched) listenToPlot(element);
}

/** Those that are out of date. One that is far out of sight may stay so for a while. */
function drawPlots() {
  for (const element of document.querySelectorAll("[data-chart]")) {
    const { top, bottom, width } = element.getBoundingClientRect();
    const [{ grounds, make }, drawn] = [plotsWanted.get(element.id), plotsDrawn.get(element)];
    const isNear = bottom > -innerHeight / 4 && top < 1.25 * innerHeight;
    const isDue = drawn?.grounds !== grounds && (isNear || Date.now() - drawn?.at > FAR_MILLISECONDS);
    if (width && element !== dragged && (width !== drawn?.width || isDue)) {
      const plot = make();
      drawPlot(element, plot);
      plotsDrawn.set(element, { grounds, width, view: plot.view, at: Date.now() });
    }
  }
}
