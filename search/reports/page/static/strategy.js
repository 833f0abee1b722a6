// What the page shows differently for `run` and for `fit`.

const STRATEGIES = {
  sweep: {
    verdictTitle: "Against the recipes",
    namesRecipeCurves: true,
    latencyPlace: () => "on the CPU",
    sections: () => [],
  },
  fit: {
    verdictTitle: "What each step gained",
    namesRecipeCurves: false,
    latencyPlace: (model) => `in ${model.runtime}`,
    sections: (data) => [
      phasesSection(data),
      data.trials.length > 0 && pair("backbones", scoutingSection(data), data.winner && latencySection(data)),
    ],
  },
};
