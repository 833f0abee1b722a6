// The two kinds of finding: how each is shown, and what can be decided on it.

const KEYED_COPIES = 9; // which the digits choose

function pictureOf(image) {
  return document.getElementById(`picture-${image}`)?.textContent;
}

function nameOf(image) {
  const { path } = audit.images[image];
  return audit.root && path.startsWith(`${audit.root}/`) ? path.slice(audit.root.length + 1) : path;
}

/** The name, and the split unless the name says it. */
function placeOf(image) {
  const { split } = audit.images[image];
  const name = nameOf(image);
  return name.startsWith(split) ? name : `${split} · ${name}`;
}

function viewed(image) {
  const { label, split, path } = audit.images[image];
  return { src: pictureOf(image), caption: `Labelled ${label} (${split})`, name: path };
}

function typicalPanel(key, gallery) {
  const panel = audit.panels[key];
  if (!panel) return null;
  const items = panel.images.map(viewed);
  const one = (image, place) =>
    h(
      "figure",
      { title: nameOf(image) },
      enlargeable(gallery, items, place),
      audit.task !== "multiclass" && h("figcaption", { class: "small" }, audit.images[image].label),
    );
  return h(
    "div",
    { class: "panel" },
    h("h3", null, panel.title),
    items.length ? h("div", null, panel.images.map(one)) : hint("All its images are in doubt."),
  );
}

/** Relabelling an image as it is labelled already keeps it. */
function setLabel(image, value) {
  const isSame = JSON.stringify(value) === JSON.stringify(audit.images[image].value);
  decisions.labels[image] = isSame ? { action: "keep" } : { action: "relabel", value };
}

/**
 * Each kind has its `items`. For one of them it gives the `picture` for the strip, the `mark` of its decision,
 * its `stage`, and its `choices`. A choice has a `key`, a `text`, and `act`, which is given a function to call
 * with the change to the decisions.
 */
const labelsTab = {
  name: "Suspect labels",
  noun: "Suspect",
  items: audit.suspects,
  picture: ({ image }) => image,

  mark({ image }) {
    const { action, value } = labelDecision(image) ?? {};
    if (action && isLeftOutAsCopy(image))
      return { action: "exclude", word: "left out", sentence: "Left out as a copy." };
    if (action === "keep") return { action, word: "kept", sentence: "Kept with its label." };
    if (action === "exclude") return { action, word: "left out", sentence: "Left out." };
    return action && { action, word: "relabelled", sentence: `Relabelled as ${labelText(value)}.` };
  },

  remark({ image, suggested, probability, is_likely: isLikely }) {
    const share = probability === null ? "" : ` (${Math.min(99, Math.round(100 * probability))}%)`;
    return [
      h("span", { class: isLikely && "grave" }, isLikely ? "Very suspect" : "In doubt"),
      ": labelled ",
      h("b", null, audit.images[image].label),
      ", but looks like ",
      h("b", null, suggested),
      `${share}.`,
      isLeftOutAsCopy(image) && h("span", { class: "grave" }, " It is left out as a copy."),
    ];
  },

  stage({ image, panels }) {
    const caption = h("figcaption", { class: "small" }, placeOf(image));
    return h(
      "div",
      { id: "stage", class: "suspect" },
      h("figure", null, enlargeable("stage", [viewed(image)], 0), caption),
      h(
        "div",
        null,
        panels.map((key, place) => typicalPanel(key, `panel ${place}`)),
      ),
    );
  },

  choices({ image, suggested, value }) {
    const now = labelDecision(image) ?? {};
    const plain = (key, text, action) => ({
      key,
      text,
      isChosen: now.action === action,
      act: (commit) => commit(() => (decisions.labels[image] = { action })),
    });
    const isSuggested = JSON.stringify(now.value) === JSON.stringify(value);
    const typed = (key, text) => ({
      key,
      text,
      isChosen: now.action === "relabel" && !isSuggested,
      act: (commit) =>
        editLabel(now.value ?? audit.images[image].value, (given) => commit(() => setLabel(image, given))),
    });
    const asSuggested = {
      key: "r",
      text: `Relabel as ${suggested}`,
      isChosen: isSuggested,
      act: (commit) => commit(() => setLabel(image, value)),
    };
    // An estimate of a number is no label.
    const relabels =
      audit.task === "regression" ? [typed("r", "Relabel…")] : [asSuggested, typed("o", "Other label…")];
    return [plain("k", "Keep", "keep"), ...relabels, plain("x", "Leave out", "exclude")];
  },
};

function allStayMark({ images }) {
  const staying = images.filter((image) => !isLeftOutAsSuspect(image));
  if (!staying.length)
    return { action: "exclude", word: "left out", sentence: "All are left out as suspects." };
  if (staying.length < images.length)
    return { action: "keep", word: "some stay", sentence: "Those stay that are not left out as suspects." };
  const isAcross = new Set(images.map((image) => audit.images[image].split)).size > 1;
  const sentence = isAcross
    ? "All stay, each in its split. If they are copies, scores are too high."
    : "All stay.";
  return { action: "keep", word: "all stay", sentence };
}

const copiesTab = {
  name: "Copies",
  noun: "Group",
  items: audit.groups,
  picture: ({ images }) => images[0],

  mark(group) {
    const stays = groupDecision(group);
    if (stays === undefined) return undefined;
    if (stays === "all") return allStayMark(group);
    if (stays === "none") return { action: "exclude", word: "left out", sentence: "All are left out." };
    return { action: "relabel", word: "one stays", sentence: `Only ${nameOf(stays)} stays.` };
  },

  remark({ images, similarity }) {
    const differ = (key) => new Set(images.map((image) => audit.images[image][key])).size > 1;
    return [
      `${images.length} images with a similarity of ${similarity.toFixed(3)}. Which stays? The first is suggested.`,
      differ("split") && h("span", { class: "grave" }, " They lie across splits."),
      differ("label") && h("span", { class: "grave" }, " Their labels differ."),
    ];
  },

  stage(group) {
    const items = group.images.map(viewed);
    const choices = this.choices(group);
    const one = (image, place) => {
      const { label } = audit.images[image];
      const byLabel = decisions.labels[image] && labelsTab.mark({ image });
      return h(
        "figure",
        { class: isLeftOutAsCopy(image) && "left-out" },
        enlargeable("stage", items, place),
        h(
          "figcaption",
          { class: "small" },
          h("b", null, label),
          ` · ${placeOf(image)}`,
          byLabel && h("span", { class: byLabel.action }, ` · As a suspect: ${byLabel.sentence}`),
        ),
        h("div", { class: "controls" }, choiceButton(choices[place], place)),
      );
    };
    return h(
      "div",
      { id: "stage", class: items.length > 5 ? "copies many" : "copies" },
      group.images.map(one),
    );
  },

  choices(group) {
    const choice = (key, text, stays) => ({
      key,
      text,
      isChosen: groupDecision(group) === stays,
      isOnStage: typeof stays === "number",
      act: (commit) => commit(() => setGroupDecision(group, stays)),
    });
    const digit = (place) => (place < KEYED_COPIES ? String(place + 1) : null);
    return [
      ...group.images.map((image, place) => choice(digit(place), "This one stays", image)),
      choice("k", "Keep all", "all"),
      choice("x", "Leave out all", "none"),
    ];
  },
};

function choiceButton({ key, text, isChosen }, place) {
  const attributes = { "data-choice": place, "aria-pressed": String(isChosen), "aria-keyshortcuts": key };
  return h("button", attributes, key && h("kbd", null, key.toUpperCase()), text);
}

/** In each undecided group the first image stays that has not been left out as a suspect. */
function acceptSuggestedCopies() {
  decide(() => {
    for (const group of audit.groups.filter((one) => groupDecision(one) === undefined))
      setGroupDecision(group, group.images.find((image) => !isLeftOutAsSuspect(image)) ?? "none");
  });
}
