// One trial: why it stopped, its curve, its schedule, its epochs and its config.

function settingsTable(trial, keys, isExact = false) {
  const text = (key) => (isExact ? String(trial.config[key]) : valueText(trial.config[key]));
  const rows = keys.map((key) =>
    row({ class: isExact && trial.tuned.includes(key) && "winner" }, wrapping(key), wrapping(text(key))),
  );
  return table(`Settings of ${trial.name}`, ["key", "value"], rows, !isExact);
}

function scheduleRemark(trial) {
  const isProbe = trial.role === "probe" || trial.recipe === "kernel probe";
  if (isProbe) return "A probe: its kernel head is solved in one step, on frozen features.";
  const changes = trial.history.flatMap((epoch, place) => {
    const before = trial.history[place - 1];
    const head = trial.head_mode === "replace" ? "a fresh classifier" : "a new head";
    return [
      epoch.batch !== before?.batch && `batches of ${epoch.batch} from epoch ${place}`,
      epoch.head && !before?.head && `${head} at epoch ${place}`,
    ];
  });
  const ran =
    trial.history.length < trial.length
      ? `${trial.history.length} of ${trial.length} planned epochs ran`
      : "All epochs ran";
  return `${ran}, with ${changes.filter(Boolean).join(", ")}.`;
}

/** Only the epochs that ran. */
function scheduleSection(id, title, { parts, revision }, trial) {
  const make = () => {
    const hasHead = trial.head_mode !== "replace" && trial.history.some((epoch) => epoch.head);
    const names = [...parts[trial.units], ...(hasHead ? ["new head"] : [])];
    const trains = (place, epoch) =>
      hasHead && place === names.length - 1
        ? 2 * epoch.head
        : Number(epoch.trains.some(([first, last]) => first <= place && place <= last));
    const z = names.map((_, place) => trial.history.map((epoch) => trains(place, epoch)));
    const idle = (place) => (hasHead && place === names.length - 1 ? "not added yet" : "frozen");
    const hovertext = z.map((line, place) =>
      line.map(
        (value, epoch) => `${plain(names[place])}<br>epoch ${epoch}: ${value ? "trains" : idle(place)}`,
      ),
    );
    const colorscale = [
      [0, colour("line")],
      [0.5, colour("accent")],
      [1, seriesColour(0)],
    ];
    const gaps = { xgap: Number(trial.history.length <= 45), ygap: Number(names.length <= 45) };
    const tickvals = [...names.keys()].filter(
      (place) => (names.length - 1 - place) % Math.ceil(names.length / 17) === 0,
    );
    const ticktext = tickvals.map((place) => plain(shortText(names[place], 18)));
    return {
      traces: [
        {
          type: "heatmap",
          z,
          zmin: 0,
          zmax: 2,
          colorscale,
          showscale: false,
          hovertext,
          hoverinfo: "text",
          ...gaps,
        },
      ],
      x: epochAxis(trial.history.length),
      y: axis("", { tickvals, ticktext, showgrid: false }),
      shapes: [dottedLine(trial.best_epoch, "ink")],
      view: trial.trial,
    };
  };
  return section(
    id,
    title,
    hint(scheduleRemark(trial)),
    chart(`${id}-chart`, "The layers that trained in each epoch", [revision, trial.trial], make),
    legend([
      ["■", colour("accent"), "trains"],
      ["■", colour("line"), "frozen"],
      ["┆", colour("ink"), "best epoch"],
    ]),
  );
}

function trialCurveSection({ sweep, winner, revision }, trial, choices) {
  const rivals = winner && winner !== trial ? [winner] : [];
  const metric = stillOffered(choices, "trialMetric", metricNames([trial, ...rivals])) ?? sweep.metric;
  const make = () => {
    const line = (own, tint) =>
      trace(curve(own, metric), {
        mode: "lines+markers",
        line: { color: tint },
        marker: { opacity: 1, ...stageMarks(own) },
      });
    const epochs = Math.max(...[trial, ...rivals].map(({ history }) => history.length));
    const traces = [...rivals.map((rival) => line(rival, colour("faint"))), line(trial, colour("accent"))];
    return { traces, x: epochAxis(epochs), y: axis(metric), view: `${trial.trial} ${metric}` };
  };
  const keys = rivals.map((rival) => ["●", colour("faint"), trialLink(rival, `the best: ${rival.name}`)]);
  return section(
    "trial-curve",
    "Learning curve",
    h("div", { class: "controls" }, metricMenu([trial, ...rivals], "trialMetric", metric)),
    chart("trial-curve-chart", "The trial's score in each epoch", [revision, trial.trial, metric], make),
    legend([["●", colour("accent"), trial.name], ...keys, ...stageKeys()]),
  );
}

function epochsSection({ sweep }, trial) {
  const metrics = [...new Set([sweep.metric, "val_loss"])];
  const rows = trial.history.map((epoch, place) =>
    row(
      { class: place === trial.best_epoch && "winner" },
      place,
      metrics.map((name) => scoreText(epoch.metrics[name])),
      scoreText(epoch.train_loss),
      valueText(epoch.lr),
      epoch.layers,
      epoch.batch || NONE,
      speedText(epoch),
      epoch.reused ? "reused" : `${epoch.seconds.toFixed(1)}s`,
    ),
  );
  const heads = ["epoch", ...metrics, "train_loss", "lr", "layers", "batch", "images/s", "time"];
  return section("epochs", "Epochs", table("Epochs", heads, rows, true));
}

function branchRemark({ trunk, epoch, decision }, byNumber) {
  const link = byNumber.has(trunk) ? trialLink(byNumber.get(trunk)) : `trial ${trunk}`;
  const words = ["It continues ", link, ` from epoch ${epoch}, with the decision to ${decision}.`];
  return h("p", { id: "branch", class: "verdict", style: "margin: 0 0 12px" }, words);
}

function trialView(data, number, choices) {
  const { sweep, ranked, byNumber } = data;
  const trial = byNumber.get(number);
  const back = h("p", { style: "margin-top: 12px" }, h("a", { id: "back", href: "#" }, "← All trials"));
  const title = (...words) => h("h2", { id: "trial-title", tabindex: -1 }, words);
  if (!trial) return [back, h("section", { id: "outcome" }, title(`The sweep has no trial ${number}.`))];
  const hasRun = trial.history.length > 0;
  const test = sweep.test_metric;
  return [
    back,
    h(
      "section",
      { id: "outcome" },
      title(`T${trial.name.slice(1)} `, stateWord(trial.status)),
      trial.reason &&
        h("p", { id: "reason", class: "verdict", style: "margin: 0 0 12px" }, withCode(trial.reason)),
      trial.branch && branchRemark(trial.branch, byNumber),
      figures([
        [`Best ${sweep.metric}`, scoreText(trial.best), hasRun && `at epoch ${trial.best_epoch}`],
        test in trial.test && [test, scoreText(trial.test[test])],
        ["Rank", trial.rank ? `${trial.rank} of ${ranked.length}` : NONE],
        ["Epochs", `${trial.history.length} of ${trial.length}`],
        ["Time", durationText(trial.seconds)],
      ]),
    ),
    trial.traceback && section("traceback", "Traceback", h("pre", null, trial.traceback)),
    hasRun &&
      pair(
        "trial-charts",
        trialCurveSection(data, trial, choices),
        scheduleSection("trial-schedule", "Schedule", data, trial),
      ),
    hasRun && epochsSection(data, trial),
    section(
      "config",
      "Config",
      hint("The keys that have an effect. Searched ones are bold."),
      settingsTable(trial, Object.keys(trial.config), true),
    ),
  ];
}
