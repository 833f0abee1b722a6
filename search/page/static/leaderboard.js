// Every trial, sorted, filtered and a page at a time.

const PAGE_ROWS = 20;
const collator = new Intl.Collator("en", { numeric: true });

/** Numbers by size and before all else, which goes by its text. */
function compare(a, b) {
  const [isA, isB] = [typeof a === "number", typeof b === "number"];
  return isA && isB ? a - b : isB - isA || collator.compare(String(a), String(b));
}

function kindOf(trial) {
  return trial.recipe ?? trial.role;
}

/** A word such as `lr=0.01` has to be a whole setting, and any other may stand anywhere. */
function filtered({ trials }, { status = "", role = "", words = "" }) {
  const wanted = words.toLowerCase().split(/\s+/).filter(Boolean);
  const hasWords = (trial) => {
    const settings = Object.entries(trial.config).map(([key, value]) =>
      `${key}=${valueText(value)}`.toLowerCase(),
    );
    const text = [trial.name, trial.status, trial.reason, settingsText(trial)].join(" ").toLowerCase();
    return wanted.every((word) => (/.=./.test(word) ? settings.includes(word) : text.includes(word)));
  };
  const shown = trials.filter(
    (trial) =>
      ["", trial.status].includes(status) &&
      ["", trial.role].includes(role) &&
      (!wanted.length || hasWords(trial)),
  );
  return Object.assign(shown, {
    filters: [status, role, wanted],
    isFiltered: Boolean(status || role || wanted.length),
  });
}

/** Each has a name, a head, the value that sorts it and its cell. */
function boardColumns({ sweep, keys }) {
  const column = (name, head, value, cell = value) => ({ name, head, value, cell });
  const setting = (key) => (trial) => (Object.hasOwn(trial.config, key) ? trial.config[key] : undefined);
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
    column(
      "seconds",
      "time",
      (t) => t.seconds,
      (t) => durationText(t.seconds),
    ),
    column("kind", "kind", kindOf),
    ...keys.map((key) =>
      column(`key ${key}`, key.replaceAll("_", " "), setting(key), (t) => valueText(setting(key)(t))),
    ),
    column(
      "reason",
      "reason",
      (t) => t.reason || undefined,
      (t) => h("td", { title: t.reason }, t.reason),
    ),
  ];
}

function leaderboardSection(data, shown, choices) {
  const columns = boardColumns(data);
  const sorter = columns.find(({ name }) => name === choices.sort) ?? columns[1];
  const sign = choices.isReversed ? -1 : 1;
  const order = shown.map((trial) => [sorter.value(trial), trial]);
  order.sort(([a], [b]) => (a === undefined) - (b === undefined) || sign * compare(a, b));
  const pages = Math.max(1, Math.ceil(order.length / PAGE_ROWS));
  const page = Math.min(choices.page, pages - 1);
  const trials = order.slice(page * PAGE_ROWS, (page + 1) * PAGE_ROWS).map(([, trial]) => trial);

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
  const counts = new Map(statusCounts(data.trials));
  if (choices.status && !counts.has(choices.status)) counts.set(choices.status, 0);
  const statuses = [...counts].map(([status, count]) => [status, `${status} (${count})`]);
  const roles = [...new Set(data.trials.map((trial) => trial.role))].map((role) => [role, role]);
  const turn = (text, to) => h("button", { "data-page": to, "aria-disabled": String(to === page) }, text);
  const first = page * PAGE_ROWS + 1;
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
    h(
      "div",
      { class: "controls" },
      pages > 1 && [turn("Previous", Math.max(0, page - 1)), turn("Next", Math.min(pages - 1, page + 1))],
      h(
        "span",
        { id: "shown", class: "small" },
        trials.length
          ? `${first} to ${first + trials.length - 1} of ${countText(order.length, "trial")}`
          : "No trial matches.",
      ),
    ),
  );
}
