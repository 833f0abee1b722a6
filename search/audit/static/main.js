// Draws the review, and follows the reviewer's keys and clicks.

const tabs = { labels: labelsTab, copies: copiesTab };
const IN_THE_STRIP = 15;

function current() {
  const tab = tabs[view.tab];
  return { tab, place: view[view.tab], item: tab.items[view[view.tab]] };
}

function decidedCount(tab) {
  return tab.items.filter((item) => tab.mark(item)).length;
}

function goTo(place) {
  view[view.tab] = Math.max(0, Math.min(tabs[view.tab].items.length - 1, place));
}

/** The next undecided finding: further on, or else from the start, or else of the other kind. */
function goToUndecided() {
  const { tab, place } = current();
  const later = tab.items.findIndex((item, index) => index > place && !tab.mark(item));
  if (later >= 0) return goTo(later);
  for (const name of [view.tab, ...Object.keys(tabs)]) {
    const first = tabs[name].items.findIndex((item) => !tabs[name].mark(item));
    if (first >= 0) {
      view.tab = name;
      return goTo(first);
    }
  }
}

function choose(choice) {
  choice.act((change) => {
    decide(change);
    const { tab, place } = current();
    if (place + 1 < tab.items.length) goTo(place + 1);
    else goToUndecided();
    render();
  });
}

function download() {
  downloadReview();
  document.getElementById("next")?.scrollIntoView({ block: "nearest" });
}

const commands = {
  previous: { key: "ArrowLeft", shown: "←", text: "Previous", act: () => goTo(current().place - 1) },
  next: { key: "ArrowRight", shown: "→", text: "Next", act: () => goTo(current().place + 1) },
  undecided: { key: "n", shown: "N", text: "Next undecided", act: goToUndecided },
  undo: { key: "u", shown: "U", text: "Undo", act: undo },
  enlarge: { key: "z", shown: "Z", text: "Enlarge", act: () => current().item && openViewer("stage", 0) },
  download: { key: "d", shown: "D", text: "Download review.csv", act: download },
  accept: { text: "Accept the suggestion for all undecided groups", act: acceptSuggestedCopies },
  switch: { key: "t", act: () => (view.tab = view.tab === "labels" ? "copies" : "labels") },
};

function commandButton(name, isOff = false) {
  const { key, shown, text } = commands[name];
  const attributes = { "data-command": name, "aria-disabled": String(isOff), "aria-keyshortcuts": key };
  return h("button", attributes, shown && h("kbd", null, shown), text);
}

function reviewHeader(rows) {
  const tabButton = ([name, tab]) =>
    h(
      "button",
      { "data-tab": name, "aria-pressed": String(name === view.tab) },
      name !== view.tab && h("kbd", null, "T"),
      `${tab.name}: ${decidedCount(tab).toLocaleString("en")} of ${tab.items.length.toLocaleString("en")} decided`,
    );
  return h(
    "header",
    null,
    h("h1", null, `Audit of ${countText(audit.count, "image")}`),
    h(
      "div",
      { class: "controls" },
      Object.entries(tabs).map(tabButton),
      commandButton("download", !rows.size),
    ),
  );
}

function strip({ tab, place }) {
  const start = place - (place % IN_THE_STRIP);
  const one = (item, offset) => {
    const index = start + offset;
    const mark = tab.mark(item);
    return h(
      "button",
      { "data-go": index, "aria-current": String(index === place), class: mark?.action, tabindex: -1 },
      h("img", { src: pictureOf(tab.picture(item)), alt: "" }),
      mark?.word ?? index + 1,
    );
  };
  return h("div", { id: "strip" }, tab.items.slice(start, start + IN_THE_STRIP).map(one));
}

function findingSection() {
  const { tab, place, item } = current();
  if (!item) return section("finding", tab.name, h("p", null, "The audit found none."));
  const count = tab.items.length;
  const mark = tab.mark(item);
  const number = h("input", { id: "number", type: "number", min: 1, max: count, value: place + 1 });
  const choices = tab.choices(item).map((choice, index) => !choice.isOnStage && choiceButton(choice, index));
  return h(
    "section",
    { id: "finding" },
    h(
      "div",
      { class: "controls" },
      h("h2", null, h("label", null, `${tab.noun} `, number, ` of ${count.toLocaleString("en")}`)),
      commandButton("previous", place === 0),
      commandButton("next", place === count - 1),
      commandButton("undecided"),
      commandButton("enlarge"),
      commandButton("undo", !undoable.length),
    ),
    h("p", { id: "remark", role: "status" }, tab.remark(item)),
    tab.stage(item),
    h(
      "div",
      { id: "choices", class: "controls" },
      choices,
      tab === copiesTab && commandButton("accept", decidedCount(tab) === count),
      h("span", { id: "decision", class: mark?.action }, mark?.sentence),
    ),
    strip({ tab, place }),
  );
}

function nextSection(rows) {
  const actions = [...rows.values()].map(({ action }) => action);
  const count = (action) => actions.filter((one) => one === action).length.toLocaleString("en");
  const undecided = sum(Object.values(tabs).map((tab) => tab.items.length - decidedCount(tab)));
  const earlier = earlierRows.size > 0 ? ", with those of the earlier review" : "";
  const steps = [
    [
      "Decide on as many as you like. A hard image looks just like a wrong label, so judge for yourself. ",
      undecided
        ? `What is undecided stays as it is: ${countText(undecided, "finding")}.`
        : "All are decided.",
    ],
    [
      "Download the review, and save it as ",
      h("code", null, audit.review_file),
      `. It has ${count("relabel")} to relabel, ${count("exclude")} to leave out and ${count("keep")} to keep${earlier}.`,
    ],
    ["Train with it. Your own files are never changed.", commandLine("command", audit.command)],
  ];
  return section(
    "next",
    "What now?",
    h(
      "ol",
      null,
      steps.map((step) => h("li", null, step)),
    ),
    hint(withCode("`run`, `evaluate` and another `audit` take the same `data.review`.")),
  );
}

function render() {
  const rows = reviewRows();
  const hasFindings = audit.suspects.length + audit.groups.length > 0;
  const where = audit.root ? `in ${audit.root}, ` : "";
  storeView();
  const trouble = canStore ? "" : "This browser keeps no decisions. Download them before you close the page.";
  morph(
    document.getElementById("page"),
    h(
      "div",
      { id: "page" },
      h("p", { id: "trouble", role: "alert" }, trouble),
      reviewHeader(rows),
      h(
        "main",
        null,
        findingSection(),
        hasFindings && nextSection(rows),
        section(
          "notes",
          "Notes",
          hint(`The images ${where}${audit.about}.`),
          audit.notes.map((note) => hint(withCode(note))),
        ),
      ),
    ),
  );
  const number = document.getElementById("number");
  if (number) number.value = current().place + 1;
}

function followKey(event) {
  const isForBrowser = event.ctrlKey || event.metaKey || event.altKey;
  const isNumber = event.target.id === "number";
  if (isNumber && event.key === "Enter") event.target.blur(); // so that the keys decide again
  const isTyped = isNumber || document.querySelector("dialog[open]");
  const isHeld = event.repeat && !event.key.startsWith("Arrow"); // which would decide on unseen images
  if (isForBrowser || isTyped || isHeld) return;
  const { tab, item } = current();
  const hasKey = ({ key }) => key?.toLowerCase() === event.key.toLowerCase();
  const choice = item && tab.choices(item).find(hasKey);
  const command = Object.values(commands).find(hasKey);
  if (!choice && !command) return;
  event.preventDefault();
  document.getElementById("remark")?.scrollIntoView({ block: "nearest" }); // nothing is decided out of sight
  if (choice) return choose(choice);
  command.act();
  render();
}

addEventListener("click", ({ target, detail: clicks }) => {
  const { choice, command, tab, go } = target.closest("#page button")?.dataset ?? {};
  if (choice && clicks > 1) return; // a double click's second half would decide on the next, unseen image
  if (choice) return choose(current().tab.choices(current().item)[choice]);
  if (command) commands[command].act();
  if (tab) view.tab = tab;
  if (go) goTo(Number(go));
  if (command || tab || go) render();
});

addEventListener("change", ({ target }) => {
  if (target.id !== "number") return;
  if (Number.isInteger(target.valueAsNumber)) goTo(target.valueAsNumber - 1);
  render();
});

addEventListener("focusin", ({ target }) => target.id === "number" && target.select());

/** The same page is open in another tab. */
function followOtherTab({ key }) {
  if (key !== STORAGE_KEY) return;
  restoreDecisions();
  undoable.length = 0;
  render();
}

storageReady().finally(() => {
  restoreDecisions();
  restoreView();
  render();
  addEventListener("keydown", followKey);
  addEventListener("storage", followOtherTab);
});
