// Which trials the leaderboard's filters leave.

function kindOf(trial) {
  return trial.recipe ?? trial.role;
}

/** What `key=value` can ask of a trial, in lower case: its settings, and the leaderboard's other columns. */
function fieldsOf(trial, metric) {
  const { trial: number, status, role, reason, best } = trial;
  const columns = { trial: number, status, kind: kindOf(trial), role, reason, epochs: trial.history.length };
  const entries = Object.entries({ ...columns, [metric]: best, ...trial.config });
  return new Map(entries.map(([key, value]) => [key.toLowerCase(), value]));
}

/** A number matches in full or as it is shown, however it is written. Text matches by its first words. */
function isWanted(value, text) {
  if (value === undefined) return false;
  if (text === "") return true;
  if (typeof value === "number") return [value, Number(valueText(value))].includes(Number(text));
  if (value === null) return text === "null" || text === "none";
  return `${String(value).toLowerCase()} `.startsWith(`${text} `);
}

/** The words of a search. A key may have spaces, as it has in the leaderboard's header. */
function searchWords(search, keys) {
  let text = search.toLowerCase().replace(/\s*=\s*/g, "=");
  for (const key of keys) text = text.replaceAll(`${key.replaceAll("_", " ")}=`, `${key}=`);
  return text.split(/\s+/).filter(Boolean);
}

function filtered({ sweep, trials, keys }, choices) {
  const offered = (name) => trials.map((trial) => trial[name]);
  const status = stillOffered(choices, "status", offered("status")) ?? "";
  const role = stillOffered(choices, "role", offered("role")) ?? "";
  const wanted = searchWords(choices.words ?? "", keys);
  const hasWords = (trial) => {
    const fields = fieldsOf(trial, sweep.metric);
    const text = [trial.name, trial.status, trial.reason, settingsText(trial)].join(" ").toLowerCase();
    return wanted.every((word) => {
      const [, key, value] = /^([^=]+)=(.*)$/.exec(word) ?? [];
      return fields.has(key) ? isWanted(fields.get(key), value) : !key && text.includes(word);
    });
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
