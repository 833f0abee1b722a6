// The charts that set trials side by side.

const BLOWN_UP = 4; // times the error of a typical trial

/** A trial's curve, by a metric's name or `train_loss`. */
function curve(trial, metric) {
  return trial.history.map((epoch, x) => {
    const y = (metric === "train_loss" ? epoch.train_loss : epoch.metrics[metric]) ?? null;
    const text = `<b>${plain(trial.name)}</b><br>epoch ${x}: ${scoreText(y)}<br>${trial.status}`;
    return { x, y, text, trial: trial.trial };
  });
}

/** Plotly hovers on points alone, so an unseen trace has some along each line. */
function hoverTrace(trials, metric, epochs) {
  const count = sum(trials.map((trial) => trial.history.length));
  const steps = Math.min(Math.ceil(60 / epochs), Math.floor(10000 / count));
  const shares = Array.from({ length: Math.max(0, steps - 1) }, (_, step) => (step + 1) / steps);
  const between = (a, b) =>
    shares.map((share) => ({ ...(share < 0.5 ? a : b), x: a.x + share, y: a.y + share * (b.y - a.y) }));
  const points = (shares.length ? trials : []).flatMap((trial) =>
    curve(trial, metric).flatMap((point, place, all) =>
      place && point.y !== null && all[place - 1].y !== null ? between(all[place - 1], point) : [],
    ),
  );
  return trace(points, { mode: "lines", opacity: 0 });
}

function scorePoint(trial, x) {
  return {
    x,
    y: trial.best,
    trial: trial.trial,
    text: `<b>${plain(trial.name)}</b><br>${scoreText(trial.best)}`,
  };
}

function metricNames(trials) {
  const names = new Set(trials.flatMap((trial) => Object.keys(trial.history.at(-1)?.metrics ?? {})));
  return [...names, "train_loss"].filter((metric) => !/^(mirror|turn)_/.test(metric));
}

function metricMenu(trials, name, chosen) {
  const options = metricNames(trials).map((metric) => [metric, metric]);
  return menu("Show", name, options, chosen);
}

/** Leaves out the values of an unbounded error that are far beyond the worst of a typical trial. */
function withoutBlowUps(byTrial, metric) {
  const values = byTrial.flat();
  if (!/(loss|mae|rmse|r2)$/.test(metric)) return values;
  const error = metric.endsWith("r2") ? (value) => 1 - value : (value) => value;
  const worst = Float64Array.from(byTrial, (own) => Math.max(...own.map(error))).sort();
  const typical = worst[Math.floor((worst.length - 1) / 2)];
  return typical > 0 ? values.filter((value) => error(value) <= BLOWN_UP * typical) : values;
}

/** A few hopeless scores must not flatten the rest. `byTrial` has a list of values for each trial. */
function scoreAxis(sweep, byTrial, metric = sweep.metric) {
  const known = byTrial.map((own) => own.filter((value) => value !== null)).filter((own) => own.length);
  const sorted = Float64Array.from(withoutBlowUps(known, metric)).sort();
  const isRising = metric === sweep.metric ? sweep.maximise : !/(loss|mae|rmse)$/.test(metric);
  const cut = sorted.length > 150 ? Math.floor(0.04 * sorted.length) : 0;
  if (sorted.length - cut === known.flat().length) return axis(metric);
  const [low, high] = isRising ? [sorted[cut], sorted.at(-1)] : [sorted[0], sorted.at(-1 - cut)];
  const margin = 0.06 * (high - low || Math.abs(high) || 1);
  return axis(metric, { range: [low - margin, high + margin] });
}

function dots(points, winner) {
  const opacity = Math.max(0.25, Math.min(0.9, 100 / points.length));
  const best = points.filter((point) => point.trial === winner?.trial);
  return [
    trace(points, { mode: "markers", marker: { color: colour("faint"), size: 7, opacity } }),
    trace(best, { mode: "markers", marker: { color: colour("accent"), size: 11 } }),
  ];
}

/** A line through the best score up to each x. */
function frontier(sweep, points) {
  const [better, steps] = [sweep.maximise ? Math.max : Math.min, []];
  for (const { x, y } of [...points].sort((a, b) => a.x - b.x))
    steps.push({ x, y: better(y, steps.at(-1)?.y ?? y) });
  return trace(steps, {
    mode: "lines",
    line: { shape: "hv", color: colour("accent"), width: 1.5 },
    hoverinfo: "skip",
  });
}

/** A triangle where more layers train than before, and a square where a head is added. */
function stageMarks(trial) {
  const symbol = trial.history.map((epoch, place) => {
    const before = trial.history[place - 1];
    if (epoch.head && !before?.head) return "square";
    return epoch.layers > (before?.layers ?? Infinity) ? "triangle-up" : "circle";
  });
  return { symbol, size: symbol.map((name) => (name === "circle" && symbol.length > 1 ? 6 : 11)) };
}

function stageKeys() {
  return [
    ["▲", colour("soft"), "layers unfrozen"],
    ["■", colour("soft"), "new head"],
  ];
}

function curvesSection({ sweep, ranked, winner, revision }, shown, choices) {
  const metric = stillOffered(choices, "metric", metricNames(ranked)) ?? sweep.metric;
  const [trials, isShown] = [shown.filter((trial) => trial.history.length), new Set(shown)];
  const order = ranked.filter((trial) => isShown.has(trial));
  const others = order
    .slice(3)
    .filter(
      (trial) => trial.status === "running" || (trial.recipe && STRATEGIES[sweep.strategy].namesRecipeCurves),
    );
  const named = [...order.slice(0, 3), ...others].slice(0, 6);
  const tint = (trial) => (trial === winner ? colour("accent") : seriesColour(named.indexOf(trial)));
  const make = () => {
    const rest = trials.filter((trial) => !named.includes(trial));
    const curves = rest.map((trial) => curve(trial, metric));
    const opacity = Math.max(0.3, Math.min(0.7, 30 / trials.length));
    // Without a mark, a curve of one epoch would not be seen.
    const ends = (test) => curves.filter((_, place) => test(rest[place])).map((points) => points.at(-1));
    const isPruned = (trial) => trial.status === "pruned";
    const traces = [
      // One trace for all, as a trace for each takes seconds with a thousand trials.
      trace(
        curves.flatMap((points) => [...points, null]),
        {
          mode: "lines",
          opacity,
          line: { color: colour("faint"), width: trials.length > 200 ? 0.5 : 1 },
        },
      ),
      trace(
        ends((trial) => !isPruned(trial) && trial.history.length === 1),
        {
          mode: "markers",
          marker: { color: colour("faint"), size: 6 },
        },
      ),
      trace(ends(isPruned), {
        mode: "markers",
        opacity,
        marker: { color: colour("bad"), symbol: "x", size: 7 },
      }),
      ...[...named].reverse().map((trial) =>
        trace(curve(trial, metric), {
          mode: "lines+markers",
          line: {
            color: tint(trial),
            width: trial === winner ? 3 : 1.8,
            dash: trial.recipe ? "dash" : "solid",
          },
          marker: { color: tint(trial), opacity: 1, ...stageMarks(trial) },
        }),
      ),
    ];
    const epochs = trials.reduce((most, trial) => Math.max(most, trial.history.length), 1);
    const values = trials.map((trial) => curve(trial, metric).map((point) => point.y));
    const y = scoreAxis(sweep, values, metric);
    return { traces: [hoverTrace(trials, metric, epochs), ...traces], x: epochAxis(epochs), y, view: metric };
  };
  const keys = named.map((trial) => ["●", tint(trial), trialLink(trial)]);
  const all = shown.isFiltered
    ? `The ${countText(trials.length, "trial")} that the leaderboard's filters leave.`
    : "";
  return section(
    "curves",
    "Learning curves",
    h("div", { class: "controls" }, metricMenu(ranked, "metric", metric), hint(all)),
    chart("curves-chart", "Each trial's score in each epoch", [revision, metric, shown.filters], make),
    legend([...keys, ...stageKeys(), ["✕", colour("bad"), "pruned"]]),
  );
}

function computeSection({ sweep, trials, winner, revision }) {
  const make = () => {
    let minutes = 0;
    const points = trials.flatMap((trial) => {
      minutes += trial.seconds / 60;
      return trial.rank ? [scorePoint(trial, minutes)] : [];
    });
    return {
      traces: [frontier(sweep, points), ...dots(points, winner)],
      x: axis("minutes of training, summed over trials", { rangemode: "tozero" }),
      y: scoreAxis(
        sweep,
        points.map(({ y }) => [y]),
      ),
    };
  };
  return section(
    "compute",
    "Best score against compute",
    hint(
      "Each dot is a trial, in the order in which they began. A line that has gone flat says that more trials gain little.",
    ),
    chart("compute-chart", "The best score so far against the time spent training", revision, make),
  );
}

function keySection({ sweep, ranked, winner, importance, keys, revision }, choices) {
  const key = stillOffered(choices, "key", keys) ?? importance?.effects[0]?.key ?? keys[0];
  const make = () => {
    const trials = ranked.filter((trial) => Object.hasOwn(trial.config, key));
    const values = [...new Set(trials.map((trial) => trial.config[key]))].sort(compare);
    const isScale = values.length > 6 && values.every((value) => typeof value === "number");
    const points = trials.map((trial) => {
      const point = scorePoint(trial, isScale ? trial.config[key] : values.indexOf(trial.config[key]));
      return { ...point, text: `${point.text}<br>${plain(shortText(valueText(trial.config[key]), 40))}` };
    });
    const type = values[0] > 0 && values.at(-1) > 10 * values[0] ? "log" : "linear";
    const ticktext = values.map((value) => plain(shortText(valueText(value), 18)));
    const listed = {
      type: "linear",
      tickvals: [...values.keys()],
      ticktext,
      range: [-0.5, values.length - 0.5],
    };
    const x = axis(
      key,
      isScale
        ? { type, exponentformat: "e", dtick: type === "log" ? "D2" : null, minorloglabels: "complete" }
        : listed,
    );
    return {
      traces: dots(points, winner),
      x,
      y: scoreAxis(
        sweep,
        points.map(({ y }) => [y]),
      ),
      view: key,
    };
  };
  return section(
    "by-key",
    "Score by key",
    h(
      "div",
      { class: "controls" },
      menu(
        "Key",
        "key",
        keys.map((name) => [name, name]),
        key,
      ),
    ),
    chart("key-chart", "Each trial's score against the value of one key", [revision, key], make),
  );
}

function importanceSection({ importance, sweep }) {
  const { effects, is_in_points: isInPoints } = importance;
  const text = (value) => (isInPoints ? value.toFixed(1) : amountText(value));
  const rows = effects.map(({ key, points, margin, best, worst, is_clear: isClear }) =>
    row(
      null,
      wrapping(key),
      `${text(points)} ± ${text(margin)}`,
      h(
        "td",
        { class: "text", style: "width: 40%" },
        isClear ? `${shortText(best, 40)} beats ${shortText(worst, 40)}` : "within noise",
      ),
    ),
  );
  return section(
    "importance",
    "Which keys mattered",
    !effects.some((effect) => effect.is_clear) && h("p", null, "No key's effect can be told from noise."),
    hint(
      `By how much a key's best values lead its worst, in ${isInPoints ? "points of " : ""}${sweep.metric}, `,
      "with a 95% margin. A pruned trial counts with what the others went on to gain.",
    ),
    table("Effects of the keys", ["key", "effect", ""], rows, true),
  );
}
