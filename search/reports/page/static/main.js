// Holds the parts and the reader's choices, and draws the page when either changes.

const POLL_MILLISECONDS = 1000;
const SILENT_MILLISECONDS = 12000; // a server that works answers within 10 s
const choices = { sort: "rank", isReversed: false, pages: {} };
let parts = {};
let revision = 0;
let server = null; // its latest answer; a report has none
let trouble = "";
let place = { top: 0, focus: null }; // in the overview, while a trial is open

function openTrial() {
  const found = /^#trial\/(\d{1,9})$/.exec(location.hash);
  return found && Number(found[1]);
}

function content() {
  if (!parts.sweep) return server && waitingSection(server);
  const [data, number] = [arranged(parts, revision), openTrial()];
  const title = `${number === null ? "" : `trial ${number} · `}${data.sweep.title} · thawtune`;
  if (document.title !== title) document.title = title;
  return [
    pageHeader(data, server),
    // The overview stays while it is hidden, and with it what the reader has opened, typed or zoomed.
    h(
      "main",
      null,
      h("div", { id: "overview", hidden: number !== null }, overview(data, choices)),
      number !== null && h("div", { id: "trial" }, trialView(data, number, choices)),
    ),
  ];
}

function render() {
  const focus = document.activeElement;
  morph(
    document.getElementById("page"),
    h(
      "div",
      { id: "page" },
      h("p", { id: "trouble", role: "alert" }, trouble && withCode(trouble)),
      content(),
    ),
  );
  if (focus !== document.activeElement && focus.isConnected) focus.focus({ preventScroll: true }); // its row has moved
  drawPlots();
}

function showTrouble(cause) {
  const time = parts.status && new Date(1000 * parts.status.at).toLocaleTimeString();
  trouble = cause && time ? `${cause} This is the sweep as of ${time}.` : cause;
  setTimeout(render);
}

async function ask() {
  const noAnswer = () => showTrouble("The dashboard's server does not answer.");
  const alarm = setTimeout(noAnswer, SILENT_MILLISECONDS); // but over a slow line the answer may still come
  try {
    const answer = await fetch(`news?since=${server?.token ?? ""}`, { signal: AbortSignal.timeout(60000) });
    server = await answer.json();
    parts = Object.assign(server.is_whole ? {} : parts, server.parts);
    revision += Object.keys(server.parts).some((name) => name.startsWith("trial/"));
    showTrouble(server.trouble);
  } catch {
    noAnswer();
  }
  clearTimeout(alarm);
}

async function poll() {
  if (!document.hidden || !server) await ask();
  setTimeout(poll, POLL_MILLISECONDS);
}

function choose(name, value) {
  if (choices[name] === value) return;
  choices[name] = value;
  if (["status", "role", "words"].includes(name)) choices.pages.leaderboard = 0;
  if (name === "mistakes") choices.pages.mistakes = 0;
  render();
}

for (const event of ["input", "change"])
  addEventListener(event, ({ target }) => choose(target.name, target.value));

addEventListener("click", ({ target }) => {
  const { sort, pager, page, choose: name, value } = target.closest("button")?.dataset ?? {};
  if (sort) {
    choices.isReversed = sort === choices.sort && !choices.isReversed;
    choices.sort = sort;
    choices.pages.leaderboard = 0;
  }
  if (pager) choices.pages[pager] = Number(page);
  if (sort || pager) render();
  if (name) choose(name, value);
  // From a table above the pictures.
  if (name && target.closest("table"))
    document.getElementById("mistakes").scrollIntoView({ block: "nearest" });
});

addEventListener("hashchange", () => {
  const isOpen = openTrial() !== null;
  if (isOpen && !document.getElementById("trial")) place = { top: scrollY, focus: document.activeElement };
  render();
  (isOpen ? document.getElementById("trial-title") : place.focus)?.focus({ preventScroll: true });
  scrollTo(0, isOpen ? 0 : place.top);
});

for (const event of ["scroll", "resize"]) addEventListener(event, drawPlots, { passive: true });
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", render);

if (document.getElementById("parts")) {
  parts = JSON.parse(document.getElementById("parts").textContent);
  render();
} else {
  poll();
}
