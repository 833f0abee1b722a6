// What all charts share: their place in the page, their look, and when Plotly draws them.

const FAR_MILLISECONDS = 15000;
const plotsWanted = new Map(); // by element id: what the chart rests on, and how to make it
const plotsDrawn = new WeakMap(); // by element: what it rested on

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
  return h("div", { id, class: "chart", "data-chart": true, role: "img", "aria-label": description });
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

function drawPlot(element, { traces, x, y, shapes = [], view = "" }) {
  const isTouched = matchMedia("(pointer: coarse)").matches; // there a drag has to scroll the page
  const layout = {
    xaxis: { ...x, fixedrange: isTouched },
    yaxis: { ...y, fixedrange: isTouched },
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
    uirevision: `kept ${view}`, // the reader's zoom
  };
  const isNew = !plotsDrawn.has(element);
  Plotly.react(element, traces, layout, { displayModeBar: false, showTips: false, doubleClick: "reset" });
  if (isNew && !isTouched) {
    element.on("plotly_click", ({ points: [{ customdata }] }) => {
      if (Number.isInteger(customdata)) location.hash = `trial/${customdata}`;
    });
  }
}

/** Those that are out of date. One that is far out of sight may stay so for a while. */
function drawPlots() {
  for (const element of document.querySelectorAll("[data-chart]")) {
    const { top, bottom, width } = element.getBoundingClientRect();
    const [{ grounds, make }, drawn] = [plotsWanted.get(element.id), plotsDrawn.get(element)];
    const isNear = bottom > -innerHeight / 4 && top < 1.25 * innerHeight;
    const isDue = drawn?.grounds !== grounds && (isNear || Date.now() - drawn?.at > FAR_MILLISECONDS);
    if (width && (width !== drawn?.width || isDue)) {
      drawPlot(element, make());
      plotsDrawn.set(element, { grounds, width, at: Date.now() });
    }
  }
}
