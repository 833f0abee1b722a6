// The reviewer's decisions: how they are kept, taken back, and written as a CSV.

const audit = JSON.parse(document.getElementById("audit").textContent);
const STORAGE_KEY = `thawtune review ${audit.id}`;
const MOST_UNDONE = 200;
const earlierRows = new Map(audit.earlier.map(([path, action, label]) => [path, { action, label }]));
const earlierKeptCopies = new Set(audit.kept_copies);
const suspectImages = new Set(audit.suspects.map(({ image }) => image));
const groupOfImage = new Map(audit.groups.flatMap((group) => group.images.map((image) => [image, group])));

// `labels` has an `action` and perhaps a `value` for a suspect's image.
// `copies` has, by a group's first image, the image that stays, or "all" or "none".
let decisions = { labels: {}, copies: {} };
let view = { tab: audit.suspects.length || !audit.groups.length ? "labels" : "copies", labels: 0, copies: 0 };
let canStore = true;
const undoable = [];

/**
 * If a file's page touches localStorage too early, Chromium gives it an empty one and never saves it.
 * The answer to any request shows that the browser knows the page.
 */
async function storageReady() {
  await navigator.storage?.persisted();
}

function withStorage(work) {
  try {
    work();
  } catch {
    canStore = false; // the browser forbids it, or has no room
  }
}

function restoreDecisions() {
  withStorage(() => (decisions = JSON.parse(localStorage.getItem(STORAGE_KEY)) ?? decisions));
}

function restoreView() {
  withStorage(() => (view = JSON.parse(localStorage.getItem(`${STORAGE_KEY} view`)) ?? view));
}

function storeDecisions() {
  withStorage(() => localStorage.setItem(STORAGE_KEY, JSON.stringify(decisions)));
}

function storeView() {
  withStorage(() => localStorage.setItem(`${STORAGE_KEY} view`, JSON.stringify(view)));
}

/** Lets `change` alter the decisions, as one step that can be taken back. */
function decide(change) {
  undoable.push({ decisions: structuredClone(decisions), view: { ...view } });
  if (undoable.length > MOST_UNDONE) undoable.shift();
  change();
  storeDecisions();
}

function undo() {
  if (!undoable.length) return;
  ({ decisions, view } = undoable.pop());
  storeDecisions();
}

/** An image that an earlier review has decided on counts as kept, with the label that it now has. */
function labelDecision(image) {
  const isReviewed = earlierRows.has(audit.images[image].path);
  return decisions.labels[image] ?? (isReviewed ? { action: "keep" } : undefined);
}

function isLeftOutAsSuspect(image) {
  return decisions.labels[image]?.action === "exclude";
}

/** A group whose one remaining image is then left out as a suspect is open again, or the photo would be lost. */
function groupDecision({ images }) {
  const wereKept = images.every((image) => earlierKeptCopies.has(audit.images[image].path));
  const stays = decisions.copies[images[0]] ?? (wereKept ? "all" : undefined);
  return typeof stays === "number" && isLeftOutAsSuspect(stays) ? undefined : stays;
}

/** The latest decision holds, so an image that stays is no longer left out as a suspect. */
function setGroupDecision({ images }, stays) {
  decisions.copies[images[0]] = stays;
  for (const image of images)
    if ((stays === "all" || stays === image) && isLeftOutAsSuspect(image)) delete decisions.labels[image];
}

/** The paths of the images that stay beside their copies, even in another split. */
function keptCopies() {
  const paths = new Set(earlierKeptCopies);
  for (const group of audit.groups.filter((one) => groupDecision(one) !== undefined)) {
    for (const image of group.images) {
      if (groupDecision(group) === "all" && !isLeftOutAsSuspect(image)) paths.add(audit.images[image].path);
      else paths.delete(audit.images[image].path);
    }
  }
  return paths;
}

function isLeftOutAsCopy(image) {
  const stays = groupOfImage.has(image) ? groupDecision(groupOfImage.get(image)) : undefined;
  return stays !== undefined && stays !== "all" && stays !== image;
}

/** A label as the column `label` takes it. Of several numbers, it names those that change. */
function labelCell(value, before) {
  if (audit.task === "multiclass") return audit.classes[value];
  if (audit.task === "multilabel") return JSON.stringify(value.map((tag) => audit.classes[tag]));
  if (value.length === 1) return String(value[0]);
  const named = value.map((number, target) => [audit.classes[target], number]);
  return JSON.stringify(Object.fromEntries(named.filter(([, number], target) => number !== before[target])));
}

/** New numbers are added to those that an earlier review gave the same image. */
function relabelRow({ path, value: before }, value) {
  const label = labelCell(value, before);
  const earlier = earlierRows.get(path);
  if (audit.task !== "regression" || value.length === 1 || earlier?.action !== "relabel")
    return { action: "relabel", label };
  return { action: "relabel", label: JSON.stringify({ ...JSON.parse(earlier.label), ...JSON.parse(label) }) };
}

/** An `action` and a `label` by path: first those of the earlier review, which still hold unless changed. */
function reviewRows() {
  const rows = new Map(earlierRows);
  const keep = (path) => rows.has(path) || rows.set(path, { action: "keep", label: "" });
  const exclude = (path) => rows.set(path, { action: "exclude", label: "" });
  for (const { image } of audit.suspects) {
    const { path } = audit.images[image];
    const { action, value } = decisions.labels[image] ?? {};
    if (action === "keep") keep(path);
    if (action === "exclude") exclude(path);
    if (action === "relabel") rows.set(path, relabelRow(audit.images[image], value));
  }
  for (const group of audit.groups.filter((one) => groupDecision(one) !== undefined)) {
    for (const image of group.images) {
      if (isLeftOutAsCopy(image)) exclude(audit.images[image].path);
      else if (!suspectImages.has(image)) keep(audit.images[image].path); // else its label is undecided
    }
  }
  for (const path of keptCopies()) if (!rows.has(path)) rows.set(path, { action: "", label: "" });
  return rows;
}

/** Text that a spreadsheet would run as a formula gets an apostrophe before it. */
function csvCell(text) {
  const isFormula = /^\s*[=+\-@]/.test(text) && !/^-\d+(\.\d+)?$/.test(text);
  const cell = isFormula ? `'${text}` : text;
  return /[",;\t|\r\n]/.test(cell) ? `"${cell.replaceAll('"', '""')}"` : cell;
}

function downloadReview() {
  const kept = keptCopies();
  const rows = [...reviewRows()].map(([path, { action, label }]) => [
    path,
    action,
    label,
    kept.has(path) ? "keep" : "",
  ]);
  if (!rows.length) return;
  const header = ["path", "action", "label", "copies"];
  const lines = [header, ...rows].map((cells) => `${cells.map(csvCell).join(",")}\r\n`);
  const byteOrderMark = "\ufeff"; // without which Excel misreads UTF-8
  const address = URL.createObjectURL(new Blob([byteOrderMark, ...lines], { type: "text/csv" }));
  h("a", { href: address, download: "review.csv" }).click();
}
