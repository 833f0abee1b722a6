// The model that the user gets, and the command that exports it.

function modelRemark({ sweep, status, model }) {
  if (model.refit_images)
    return `It was refitted on ${model.refit_images.toLocaleString("en")} training and validation images.`;
  if (!model.owes_refit) return "";
  if (isUnderWay(status)) return "Its refit on the training and validation images is still to come.";
  return withCode(
    `It has not been refitted on the validation images yet: \`thawtune resume ${sweep.folder}\`.`,
  );
}

function testFigure({ sweep, status, model }) {
  const name = sweep.test_metric;
  if (model.test !== null)
    return [name, scoreText(model.test), `on ${countText(sweep.images.test, "test image")}`];
  if (!sweep.images.test) return [name, NONE, "the data has no test split"];
  return [name, NONE, isUnderWay(status) ? "scored at the end" : "not scored yet"];
}

function latencyFigure({ sweep, model }) {
  if (model.latency === null) return ["Latency", NONE, "measured by an export"];
  const where = STRATEGIES[sweep.strategy].latencyPlace(model);
  return ["Latency", latencyText(model.latency), `its backbone, for one image ${where}`];
}

function modelSection(data) {
  const { sweep, status, model, winner } = data;
  const source = [trialLink(winner), model.refit_images && ", before its refit"];
  return section(
    "model",
    status.state === "finished" ? "Your model" : "Your model so far",
    h("p", { class: "lead" }, h("b", null, model.backbone), ` at ${model.image_size} pixels`),
    h("p", { id: "training" }, model.training, " ", modelRemark(data)),
    figures([
      testFigure(data),
      [sweep.metric, scoreText(winner.best), source],
      latencyFigure(data),
      ["Parameters", parametersText(model.parameters), "in its backbone"],
    ]),
    commandLine("export", `thawtune export ${sweep.folder} --to model${model.export_flags}`),
  );
}
