// Holds the parts and the reader's choices, and draws the page when either changes.

const POLL_MILLISECONDS = 1000;
const choices = { sort: "rank", isReversed: false, page: 0 };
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
  if (!parts.sweep) {
    return (
      server &&
      h(
        "section",
        { id: "waiting" },
        h("h1", null, "Waiting for the sweep"),
        hint(`None has begun in ${server.folder} yet.`),
      )
    );
  }
  const [data, number] = [arranged(parts, revision), openTrial()];
  const title = `${number === null ? "" : `trial ${number} · `}${data.sweep.title} · thawtune`;
  if (document.title !== title) document.title = title;
  return [
    pageHeader(data, server),
    // The overview stays while it is hidden, and with it what the reader has opened, typed or zoomed.
    h(
      "main",
      null,
      h("div", { id: "overview", hidden: number !== null }, overview(data, choices, server)),
      number !== null && h("div", { id: "trial" }, trialView(data, number, choices)),
    ),
  ];
}

function render() {
  const focus = document.activeElement;
  morph(
    document.getElementById("page"),
    h("div", { id: "page" }, h("p", { id: "trouble", role: "alert" }, trouble), content()),
  );
  if (focus !== document.activeElement && focus.isConnected) focus.focus({ preventScroll: true }); // its row has moved
  drawPlots();
}

async function poll() {
  if (!document.hidden || !server) {
    try {
      const answer = await fetch(`news?since=${server?.token ?? ""}`, { signal: AbortSignal.timeout(60000) });
      server = await answer.json();
      parts = Object.assign(server.is_whole ? {} : parts, server.parts);
      revision += Object.keys(server.parts).some((name) => name.startsWith("trial/"));
      trouble = server.trouble;
    } catch {
      trouble = "The dashboard's server does not answer.";
    }
    if (trouble && parts.status)
      trouble += ` This is the sweep as of ${new Date(1000 * parts.status.at).toLocaleTimeString()}.`;
    setTimeout(render);
  }
  setTimeout(poll, POLL_MILLISECONDS);
}

function choose({ target: { name, value } }) {
  if (choices[name] === value) return;
  choices[name] = value;
  if (["status", "role", "words"].includes(name)) choices.page = 0;
  render();
}

for (const event of ["input", "change"]) addEventListener(event, choose);

addEventListener("click", ({ target }) => {
  const { sort, page } = target.closest("button")?.dataset ?? {};
  if (sort)
    Object.assign(choices, { sort, isReversed: sort === choices.sort && !choices.isReversed, page: 0 });
  if (page) choices.page = Number(page);
  if (sort || page) render();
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
