// How the sweep is going: its state, its time, the verdict and what is running.

function isUnderWay(status) {
  return status.state === "running" || status.state === "stopping";
}

function pageHeader({ sweep, status }, server) {
  const tool = ([name, port]) =>
    h("a", { href: `http://${location.hostname}:${port}/`, target: "_blank", rel: "noreferrer" }, name);
  const images = Object.entries(sweep.images).map(
    ([split, count]) => `${count.toLocaleString("en")} ${split}`,
  );
  const about = [sweep.models, sweep.outputs, `${images.join(", ")} images`];
  if (!server) about.push(`as of ${new Date(1000 * status.at).toLocaleString()}`);
  return h(
    "header",
    null,
    h("h1", null, sweep.title),
    h("span", { id: "state", role: "status" }, stateWord(status.state)),
    server && h("nav", { "aria-label": "Other tools" }, Object.entries(server.tools).map(tool)),
    hint(about.join(" · ")),
  );
}

const SUSPENDED =
  "The sweep's driver gives no sign of life. It may be suspended, as by Ctrl-Z, or its machine asleep.";

/** The page before the first record. */
function waitingSection({ folder, start: { activity, is_suspended: isSuspended } }) {
  const content = (title, sentence) => h("section", { id: "waiting" }, h("h1", null, title), hint(sentence));
  if (isSuspended) return content("The run is suspended", SUSPENDED);
  if (activity) return content("The run is starting", `It is ${activity}.`);
  return content("Waiting for the sweep", `None has begun in ${folder} yet.`);
}

function stateSentence({ state, message }, { folder }) {
  const resume = ["To go on: ", h("code", null, `thawtune resume ${folder}`)];
  return {
    starting: `The run is starting. It is ${message}.`,
    suspended: SUSPENDED,
    stopping: "The sweep was asked to stop, and ends after its current epochs.",
    dead: ["The sweep's driver has died, and nothing is running. Finished epochs are kept. ", resume],
    stopped: [withCode(`The sweep stopped: ${message.replace(/\.$/, "")}. `), resume],
    finished: message && withCode(`The sweep has finished: ${message}.`),
  }[state];
}

function statusCounts(trials) {
  const counts = new Map();
  for (const { status } of trials) counts.set(status, (counts.get(status) ?? 0) + 1);
  return [...counts].sort(([a], [b]) => compare(a, b));
}

/** A fit judges a trial only once it has ended, so one that is running may be ahead of its winner. */
function unjudgedSentence({ sweep, ranked, winner }) {
  const isAhead = (trial) => (sweep.maximise ? trial.best > winner.best : trial.best < winner.best);
  const trial = ranked.find((one) => one.status === "running" && isAhead(one));
  return (
    trial && [" But ", trialLink(trial), ` has reached ${scoreText(trial.best)}, and is judged when it ends.`]
  );
}

function topSection(data) {
  const { sweep, status, verdict, trials } = data;
  const open = ["running", "interrupted", status.state !== "finished" && "paused"];
  const isOpen = (trial) => open.includes(trial.status);
  const ended = trials.filter((trial) => !isOpen(trial)).length;
  const planned = status.state === "finished" ? null : status.planned;
  const epochs = trials.flatMap((trial) => trial.history);
  const reused = epochs.filter((epoch) => epoch.reused).length;
  const begun = sum(trials.filter(isOpen).map((trial) => trial.history.length / trial.length));
  const share =
    status.left === null ? (ended + begun) / planned : status.spent / (status.spent + status.left);
  const sentence = stateSentence(status, sweep);
  return h(
    "section",
    { id: "top" },
    figures([
      ["Time spent", durationText(status.spent)],
      status.state === "running" && [
        "Time left",
        status.left === null ? NONE : durationText(status.left),
        status.left === null ? "not known yet" : "estimated",
      ],
      [
        "Trials ended",
        planned ? `${ended} of ${planned}` : ended,
        statusCounts(trials)
          .map(([name, count]) => `${count} ${name}`)
          .join(", "),
      ],
      [
        "Epochs trained",
        (epochs.length - reused).toLocaleString("en"),
        reused > 0 && `and ${reused.toLocaleString("en")} reused`,
      ],
    ]),
    status.state !== "finished" && bar(planned || status.left !== null ? share : 0),
    sentence ? h("p", { id: "why", style: "margin-top: 12px" }, sentence) : null,
    h(
      "div",
      { id: "verdict", class: "verdict" },
      h("p", null, h("b", null, withCode(verdict.headline)), unjudgedSentence(data)),
      h("p", null, withCode(verdict.sentences.join(" "))),
    ),
  );
}

function runningSection({ status, trials, byNumber }) {
  const one = (trial) => {
    const done = trial.history.length;
    const last = trial.history.at(-1);
    return h(
      "li",
      { id: `running-${trial.trial}` },
      h(
        "span",
        null,
        trialLink(trial),
        status.stopping_trials.includes(trial.trial) && [" ", stateWord("stopping")],
      ),
      h("span", null, `${done} of ${countText(trial.length, "epoch")} done`),
      h("span", null, last ? `${speedText(last)} images/s` : "in its first epoch"),
      h("span", null, last && `best ${scoreText(trial.best)}`),
      bar(done / trial.length),
      h("span", { class: "small" }, settingsText(trial)),
    );
  };
  const rows = trials.filter((trial) => trial.status === "running").map(one);
  const { refit } = status;
  if (status.is_scoring && refit && refit.done < refit.epochs) {
    const speed = refit.seconds
      ? `${speedText({ speed: (refit.done * refit.images) / refit.seconds })} images/s`
      : "";
    const cells = [`${refit.done} of ${countText(refit.epochs, "epoch")} done`, speed, ""];
    const name = h("span", null, "refit of ", trialLink(byNumber.get(refit.trial)));
    rows.push(
      h(
        "li",
        null,
        name,
        cells.map((cell) => h("span", null, cell)),
        bar(refit.done / refit.epochs),
      ),
    );
  }
  const idle = status.is_scoring
    ? "The search has ended, and the last scores are being taken."
    : "Waiting for a worker.";
  return section("running", "Running now", rows.length ? h("ul", { class: "rows" }, rows) : hint(idle));
}

function contendersSection({ sweep, verdict, byNumber, winner }) {
  const isTested = verdict.contenders.some(({ test }) => test !== null);
  const one = ({ name, trial: number, error, test }) => {
    const trial = byNumber.get(number);
    const cells = [scoreText(trial.best), error === null ? NONE : `± ${scoreText(error)}`];
    return row(
      { class: trial === winner && "winner" },
      wrapping(trialLink(trial, name)),
      cells,
      isTested ? [scoreText(test)] : [],
    );
  };
  const rivalry = STRATEGIES[sweep.strategy].verdictTitle;
  const heads = ["", sweep.metric, "95% sampling error", ...(isTested ? ["test"] : [])];
  return section(
    "contenders",
    verdict.contenders.length > 1 ? rivalry : "The winner",
    table("The best trial of each kind", heads, verdict.contenders.map(one)),
    h("h3", null, "The winner's settings"),
    settingsTable(
      winner,
      winner.tuned.length ? winner.tuned : sweep.keys.filter((key) => Object.hasOwn(winner.config, key)),
    ),
  );
}
