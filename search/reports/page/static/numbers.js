// How near the winner comes to each numeric target of the validation images.

const MISSES_A_PAGE = 12;

function amountText(value) {
  return value === null ? NONE : String(Number(value.toPrecision(4)));
}

function predictedSection({ sweep, revision }, own) {
  const name = sweep.classes[own.target];
  const make = () => {
    const points = own.true.map((x, place) => {
      const y = own.predicted[place];
      return { x, y, text: `true ${x}<br>predicted ${y}` };
    });
    const ends = [Math.min(...own.true), Math.max(...own.true)].map((value) => ({ x: value, y: value }));
    const opacity = Math.max(0.25, Math.min(0.7, 200 / points.length));
    const worst = MISSES_A_PAGE;
    return {
      traces: [
        trace(ends, { mode: "lines", line: { color: colour("faint"), dash: "dot" }, hoverinfo: "skip" }),
        trace(points.slice(worst), {
          mode: "markers",
          marker: { color: colour("accent"), size: 6, opacity },
        }),
        trace(points.slice(0, worst), { mode: "markers", marker: { color: colour("bad"), size: 8 } }),
      ],
      x: axis("true"),
      y: axis("predicted"),
    };
  };
  const errors = `MAE ${amountText(own.mae)}, RMSE ${amountText(own.rmse)}`;
  return section(
    `predicted-${own.target}`,
    `Predicted against true: ${name}`,
    hint(`R² ${scoreText(own.r2)}, ${errors}, on ${countText(own.images, "validation image")}.`),
    chart(`predicted-chart-${own.target}`, `The predicted ${name} against the true one`, revision, make),
    legend([
      ["●", colour("bad"), "largest misses"],
      ["┈", colour("faint"), "no error"],
    ]),
  );
}

function missesSection(data, own, choices) {
  const cases = own.samples.map((sample, place) => ({
    sample,
    output: own.target,
    caption: `true ${own.true[place]}, predicted ${own.predicted[place]}`,
  }));
  const id = `misses-${own.target}`;
  const { controls, pictures } = gallery(id, cases, MISSES_A_PAGE, data, choices, ["miss", "misses"]);
  return section(
    id,
    `The largest misses: ${data.sweep.classes[own.target]}`,
    hint(imagesNote(data)),
    h("div", { class: "controls" }, controls),
    pictures,
  );
}

function targetSections(data, choices) {
  const { groups } = data.mistakes;
  const left = data.sweep.classes.length - groups.length;
  return [
    groups
      .filter((own) => own.images > 0)
      .map((own) =>
        pair(`target-${own.target}`, predictedSection(data, own), missesSection(data, own, choices)),
      ),
    left > 0 &&
      hint(
        withCode(`${countText(left, "more target")} are not shown. \`thawtune evaluate\` scores them all.`),
      ),
  ];
}
