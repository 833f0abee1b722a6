// Builds elements, and changes the page in place so that the reader's place survives an update.
"use strict";

/** A child that is no node becomes text, never markup. Null and false are left out, also as attributes. */
function h(tag, attributes, ...children) {
  const element = document.createElement(tag);
  const isGiven = (value) => value !== null && value !== undefined && value !== false;
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (isGiven(value)) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...children.flat(Infinity).filter(isGiven));
  return element;
}

/** Makes `old` look like `fresh`. Elements that stay keep their focus, scrolling, selection and input. */
function morph(old, fresh) {
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  if (old.hasAttribute("data-chart")) return; // the chart library owns it
  const chosen = old.tagName === "SELECT" ? fresh.value : undefined; // a used menu ignores its attributes
  for (const { name } of [...old.attributes]) {
    if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  const kind = (node) => `${node.nodeName} ${node.id ?? ""}`;
  const spare = new Map();
  for (const node of [...old.childNodes].reverse()) {
    (spare.get(kind(node)) ?? spare.set(kind(node), []).get(kind(node))).push(node);
  }
  const wanted = [...fresh.childNodes].map((node) => {
    const twin = spare.get(kind(node))?.pop();
    if (twin) morph(twin, node);
    return twin ?? node;
  });
  for (const nodes of spare.values()) nodes.forEach((node) => node.remove());
  let next = old.firstChild;
  for (const node of wanted) {
    if (node === next) next = next.nextSibling;
    else old.insertBefore(node, next);
  }
  if (chosen !== undefined && old.value !== chosen) old.value = chosen;
}

function section(id, title, ...children) {
  return h("section", { id }, h("h2", null, title), children);
}

/** Sections that stand side by side where there is room. */
function pair(id, ...sections) {
  return h("div", { id, class: "pair" }, sections);
}

function hint(...children) {
  return h("p", { class: "small" }, children);
}

/** Scrolls by itself where it is too large, by keyboard too. A head is text or a whole `th`. */
function table(label, heads, rows, isShort = false) {
  const cells = heads.map((head) => (head instanceof Node ? head : h("th", { scope: "col" }, head)));
  return h(
    "div",
    { class: isShort ? "scroll short" : "scroll", tabindex: 0, role: "region", "aria-label": label },
    h("table", null, h("thead", null, h("tr", null, cells)), h("tbody", null, rows)),
  );
}

/** A cell is text, an element or a whole `td`. */
function row(attributes, ...cells) {
  return h(
    "tr",
    attributes,
    cells.flat().map((cell) => (cell?.tagName === "TD" ? cell : h("td", null, cell))),
  );
}

function wrapping(...children) {
  return h("td", { class: "text" }, children);
}

function bar(share) {
  const width = `width: ${(100 * Math.min(1, share || 0)).toFixed(1)}%`;
  return h("span", { class: "bar", "aria-hidden": "true" }, h("span", { style: width }));
}

/** What stands between backticks in a message becomes code. */
function withCode(text) {
  return text.split(/`([^`\n]+)`/).map((part, place) => (place % 2 ? h("code", null, part) : part));
}

function commandLine(id, command) {
  const button = h("button", { "data-copy": id }, "Copy");
  return h("div", { class: "controls command" }, h("code", { id }, command), button);
}

// The selection shows what was copied, and serves where a browser refuses its clipboard.
addEventListener("click", ({ target }) => {
  const code = document.getElementById(target.dataset?.copy ?? "");
  if (!code) return;
  getSelection().selectAllChildren(code);
  navigator.clipboard?.writeText(code.textContent).catch(() => {});
});

function stateWord(state) {
  return h("span", { class: `state ${state}` }, state);
}

function trialLink(trial, text = trial.name) {
  return h("a", { href: `#trial/${trial.trial}` }, text);
}

/** Each entry is a name, a value and perhaps a remark. */
function figures(entries) {
  const one = ([name, value, remark]) =>
    h("div", null, h("dt", null, name), h("dd", null, value), h("dd", { class: "small" }, remark));
  return h("dl", { class: "figures" }, entries.filter(Boolean).map(one));
}

/** A menu that sets `choices[name]`. Each option is a value and its text. */
function menu(label, name, options, chosen) {
  const one = ([value, text]) =>
    h("option", { id: `${name}-${value}`, value, selected: value === chosen }, text);
  return h("label", null, `${label} `, h("select", { id: `choose-${name}`, name }, options.map(one)));
}

/** A button that sets `choices[name]`. */
function chooser(name, value, attributes, ...children) {
  return h("button", { "data-choose": name, "data-value": value, ...attributes }, children);
}

/** The `items` of the page that `choices.pages[name]` names, the place of the `first`, and the `controls`. */
function paged(name, all, size, choices, noun, nouns) {
  const pages = Math.max(1, Math.ceil(all.length / size));
  const page = Math.min(choices.pages[name] ?? 0, pages - 1);
  const first = page * size;
  const items = all.slice(first, first + size);
  const turn = (text, to) =>
    h("button", { "data-pager": name, "data-page": to, "aria-disabled": String(to === page) }, text);
  const range = `${first + 1} to ${first + items.length} of ${countText(all.length, noun, nouns)}`;
  const controls = [
    pages > 1 && [turn("Previous", Math.max(0, page - 1)), turn("Next", Math.min(pages - 1, page + 1))],
    h("span", { class: "small shown" }, items.length ? range : `No ${noun} matches.`),
  ];
  return { items, first, controls };
}

/** Returns `choices[name]`, but forgets it first if it is no longer among the values. */
function stillOffered(choices, name, values) {
  if (!values.includes(choices[name])) delete choices[name];
  return choices[name];
}
