// Every trial, sorted, filtered and a page at a time.

const PAGE_ROWS = 20;
const LEADING_KEYS = ["lr", "model", "image_size"];
const collator = new Intl.Collator("en", { numeric: true });

/** Numbers by size and before all else, which goes by its text. */
function compare(a, b) {
  const [isA, isB] = [typeof a === "number", typeof b === "number"];
  return isA && isB ? a - b : isB - isA || collator.compare(String(a), String(b));
}

/** Each has a name, a head, the value that sorts it and its cell. Those that are read most come first. */
function boardColumns({ sweep, trials, keys }) {
  const column = (name, head, value, cell = value) => ({ name, head, value, cell });
  const setting = (key) => (trial) => (Object.hasOwn(trial.config, key) ? trial.config[key] : undefined);
  const ofKey = (key) =>
    column(`key ${key}`, key.replaceAll("_", " "), setting(key), (t) => valueText(setting(key)(t)));
  const reason = column(
    "reason",
    "reason",
    (t) => t.reason || undefined,
    (t) =>
      h("td", { class: "reason", title: t.reason.replaceAll("`", "") }, h("div", null, withCode(t.reason))),
  );
  const leading = LEADING_KEYS.filter((key) => keys.includes(key));
  return [
    column(
      "trial",
      "trial",
      (t) => t.trial,
      (t) => trialLink(t, t.trial),
    ),
    column(
      "rank",
      sweep.metric,
      (t) => t.rank,
      (t) => scoreText(t.best),
    ),
    column(
      "status",
      "status",
      (t) => t.status,
      (t) => trialLink(t, stateWord(t.status)),
    ),
    column(
      "epochs",
      "epochs",
      (t) => t.history.length,
      (t) => `${t.history.length}/${t.length}`,
    ),
    ...leading.map(ofKey),
    ...(trials.some((trial) => trial.reason) ? [reason] : []),
    column("kind", "kind", kindOf),
    column(
      "seconds",
      "time",
      (t) => t.seconds,
      (t) => durationText(t.seconds),
    ),
    ...keys.filter((key) => !leading.includes(key)).map(ofKey),
  ];
}

function leaderboardSection(data, shown, choices) {
  const columns = boardColumns(data);
  const sorter = columns.find(({ name }) => name === choices.sort) ?? columns[1];
  const sign = choices.isReversed ? -1 : 1;
  const order = shown.map((trial) => [sorter.value(trial), trial]);
  order.sort(([a], [b]) => (a === undefined) - (b === undefined) || sign * compare(a, b));
  const sorted = order.map(([, trial]) => trial);
  const { items: trials, controls } = paged("leaderboard", sorted, PAGE_ROWS, choices, "trial");

  const isDescending = (sorter.name === "rank" && data.sweep.maximise) !== choices.isReversed;
  const heads = columns.map((column) =>
    h(
      "th",
      {
        id: `head ${column.name}`,
        scope: "col",
        "aria-sort": column === sorter && (isDescending ? "descending" : "ascending"),
      },
      h("button", { "data-sort": column.name }, column.head),
    ),
  );
  const rows = trials.map((trial) =>
    row(
      { id: `row-${trial.trial}`, class: trial === data.winner && "winner" },
      columns.map(({ cell }) => cell(trial)),
    ),
  );
  const statuses = statusCounts(data.trials).map(([status, count]) => [status, `${status} (${count})`]);
  const roles = [...new Set(data.trials.map((trial) => trial.role))].map((role) => [role, role]);
  return section(
    "leaderboard",
    "Leaderboard",
    h(
      "div",
      { class: "controls" },
      menu("Status", "status", [["", "any"], ...statuses], choices.status),
      menu("Kind", "role", [["", "any"], ...roles], choices.role),
      h(
        "label",
        null,
        "Find ",
        h("input", { type: "search", name: "words", placeholder: "a word, or key=value" }),
      ),
    ),
    table("Leaderboard", heads, rows),
    h("div", { class: "controls" }, controls),
  );
}
