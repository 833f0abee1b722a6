// The order of the sections, and the parts in the form that they read.

/** `revision` changes whenever a trial does. */
function arranged(parts, revision) {
  const own = Object.keys(parts).filter((name) => name.startsWith("trial/"));
  const trials = own.map((name) => ({ ...parts[name] })).sort((a, b) => a.trial - b.trial);
  const byNumber = new Map(trials.map((trial) => [trial.trial, trial]));
  const ranked = parts.order.map((number, place) => Object.assign(byNumber.get(number), { rank: place + 1 }));
  const keys = parts.sweep.keys.filter((key) => trials.some((trial) => Object.hasOwn(trial.config, key)));
  const { sweep, status, model, phases, verdict, mistakes, images, importance } = parts;
  const given = { sweep, status, model, phases, verdict, mistakes, images, importance };
  return { ...given, parts, revision, trials, byNumber, ranked, winner: ranked[0], keys };
}

function mistakeSections(data, choices) {
  if (data.sweep.task === "regression") return targetSections(data, choices);
  if (data.sweep.task === "multilabel") return [byTagSection(data), wrongTagsSection(data, choices)];
  const matrix = data.mistakes.matrix.classes.length > 0 && matrixSection(data, choices);
  return [pair("by-class", recallSection(data), matrix), confusionsSection(data, choices)];
}

function overview(data, choices) {
  const { sweep, status, winner, mistakes, trials, keys } = data;
  const shown = filtered(data, choices);
  return [
    winner && modelSection(data),
    topSection(data),
    isUnderWay(status) && runningSection(data),
    ...STRATEGIES[sweep.strategy].sections(data),
    winner && curvesSection(data, shown, choices),
    trials.length > 0 && leaderboardSection(data, shown, choices),
    winner &&
      pair(
        "winner",
        contendersSection(data),
        scheduleSection("schedule", "The winner's schedule", data, winner),
      ),
    mistakes && mistakeSections(data, choices),
    winner &&
      pair(
        "search",
        data.importance?.effects.length > 0 && importanceSection(data),
        keys.length > 0 && keySection(data, choices),
        computeSection(data),
      ),
    sweep.warnings.length > 0 &&
      section(
        "notes",
        "Notes on the data and the space",
        sweep.warnings.map((note) => hint(withCode(note))),
      ),
  ];
}
