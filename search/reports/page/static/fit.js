// What only a fit has: its phases, the scouting, and score against latency.

function phasesSection({ sweep, status, phases, trials, ranked, winner }) {
  const [isLive, isOver] = [isUnderWay(status), status.state === "finished" || status.is_scoring];
  const timeOf = (seconds = 0) => durationText(Math.floor(seconds)); // so that the sum is never too large
  const stage = (name, role) => {
    const own = trials.filter((trial) => trial.role === role);
    const scored = ranked.filter((trial) => trial.role === role);
    const [best] = scored.sort((a, b) => (sweep.maximise ? b.best - a.best : a.best - b.best));
    let state = own.length ? (isOver ? "done" : "begun") : isOver ? "skipped" : "to come";
    if (isLive && own.some((trial) => trial.status === "running")) state = "running";
    const work = `${countText(own.length, role === "probe" ? "probe" : "trial")}, ${timeOf(phases[role])}`;
    return [name, state, own.length > 0 && work, best && ["best ", trialLink(best, scoreText(best.best))]];
  };
  const { refit } = status;
  const isRefitted = refit !== null && refit.done === refit.epochs;
  const last = (isDone, isNext) => (isDone ? "done" : isLive && isOver && isNext ? "running" : "to come");
  const stages = [stage("Scout", "probe"), stage("Tune recipes", "recipe"), stage("Search", "searched")];
  if (sweep.refits) {
    const work = refit && `${countText(refit.images, "image")}, ${timeOf(refit.seconds)}`;
    stages.push(["Refit", last(isRefitted, true), work]);
  }
  if (sweep.images.test) {
    const name = sweep.test_metric;
    const value = (isRefitted ? refit : winner)?.test[name];
    stages.push([
      "Test",
      last(value !== undefined, isRefitted || !sweep.refits),
      value !== undefined && `${name} ${scoreText(value)}`,
    ]);
  }
  const one = ([name, state, ...lines]) =>
    h(
      "li",
      { class: state },
      h("b", null, name),
      " ",
      stateWord(state),
      lines.filter(Boolean).map((line) => hint(line)),
    );
  return section(
    "phases",
    "Phases",
    h("ol", { class: "rows" }, stages.map(one)),
    hint("Trials that ran side by side share their time. The rest went into starting and waiting."),
  );
}

/** Each backbone that has been tried, best first, with its best probe and its best tuned trial. */
function scouted({ sweep, trials, ranked }) {
  const backbones = new Map();
  for (const trial of [...ranked, ...trials]) {
    const known = { ...sweep.backbones[trial.backbone], size: trial.config.image_size };
    const entry = backbones.get(trial.backbone) ?? backbones.set(trial.backbone, known).get(trial.backbone);
    entry[trial.role === "probe" ? "probe" : "tuned"] ??= trial;
  }
  return [...backbones.values()];
}

function scoutingSection(data) {
  const outcome = (trial) =>
    trial ? trialLink(trial, trial.rank ? scoreText(trial.best) : trial.status) : NONE;
  const rows = scouted(data).map(({ model, kept_depth, size, latency, parameters, probe, tuned }) =>
    row(
      { class: data.winner !== undefined && [probe, tuned].includes(data.winner) && "winner" },
      wrapping(kept_depth < 1 ? `${model}, truncated to ${kept_depth}` : model),
      size,
      outcome(probe),
      outcome(tuned),
      latencyText(latency),
      parametersText(parameters),
    ),
  );
  return section(
    "scouting",
    "Scouting",
    hint(
      `The best ${data.sweep.metric} of each model and image size: frozen under a solved head, and tuned.`,
    ),
    table("Scouting", ["model", "pixels", "probe", "tuned", "latency", "params"], rows, true),
  );
}

function latencySection(data) {
  const { sweep, revision } = data;
  const entries = scouted(data);
  const models = [...new Set(entries.map(({ model }) => model))].sort();
  const tint = (model) => seriesColour(models.indexOf(model));
  const make = () => {
    const points = entries.flatMap((entry) =>
      [entry.probe, entry.tuned]
        .filter((trial) => trial?.rank)
        .map((trial) => {
          const point = scorePoint(trial, 1000 * entry.latency);
          const text = `${point.text}<br>${plain(shortText(entry.model, 30))} at ${entry.size} px`;
          return {
            ...point,
            text,
            tint: tint(entry.model),
            symbol: trial.role === "probe" ? "circle-open" : "circle",
          };
        }),
    );
    const marker = {
      size: 11,
      color: points.map((p) => p.tint),
      symbol: points.map((p) => p.symbol),
      line: { width: 2 },
    };
    return {
      traces: [frontier(sweep, points), trace(points, { mode: "markers", marker })],
      x: axis("milliseconds for one image", { rangemode: "tozero" }),
      y: axis(sweep.metric),
      shapes: sweep.max_latency ? [dottedLine(1000 * sweep.max_latency, "bad")] : [],
    };
  };
  const keys = [...models.map((model) => ["●", tint(model), model]), ["○", colour("soft"), "probe"]];
  return section(
    "latency",
    "Score against latency",
    hint("On the machine that started the fit. The line joins the best score at each latency."),
    chart("latency-chart", "Each backbone's best scores against its latency", revision, make),
    legend(sweep.max_latency ? [...keys, ["┆", colour("bad"), "max_latency"]] : keys),
  );
}
