// What the winner gets wrong on the validation images.

const OPEN_PAIRS = 6;

function confusionItem({ sweep, mistakes, images }, { true: truth, predicted, count, samples }) {
  const [isA, takenFor] = [sweep.classes[truth], sweep.classes[predicted]];
  const picture = ({ src, name }) =>
    h(
      "figure",
      { title: name },
      h("img", { src, alt: `${isA}, taken for ${takenFor}` }),
      h("figcaption", null, name.split("/").at(-1)),
    );
  return h(
    "li",
    { id: `pair-${truth}-${predicted}` },
    h("b", null, isA),
    " taken for ",
    h("b", null, takenFor),
    " ",
    h("span", { class: "small", style: "white-space: nowrap" }, `${count} of ${mistakes.totals[truth]}`),
    h(
      "div",
      { class: "thumbs" },
      samples
        .map((sample) => images?.by_id[sample])
        .filter(Boolean)
        .map(picture),
    ),
  );
}

function confusionsSection(data) {
  const { pairs, pair_count: count, totals, hits } = data.mistakes;
  const list = (some) =>
    h(
      "ul",
      { class: "rows confusions" },
      some.map((pair) => confusionItem(data, pair)),
    );
  const more = pairs.slice(OPEN_PAIRS);
  const rest = count > pairs.length ? `, of ${count.toLocaleString("en")} in all` : "";
  const wrong = `It is wrong on ${(sum(totals) - sum(hits)).toLocaleString("en")} of ${countText(sum(totals), "validation image")}.`;
  return section(
    "confusions",
    "What the winner confuses",
    hint(
      wrong,
      count > 0 && [" The most frequent pairs come first, each with its worst images. ", data.images?.note],
    ),
    list(pairs.slice(0, OPEN_PAIRS)),
    more.length > 0 &&
      h("details", null, h("summary", null, countText(more.length, "more pair"), rest), list(more)),
  );
}

function recallSection({ sweep, mistakes: { totals, hits } }) {
  const recalls = sweep.classes.map((name, index) => ({
    name,
    recall: hits[index] / totals[index],
    count: totals[index],
  }));
  recalls.sort((a, b) => !a.count - !b.count || a.recall - b.recall);
  const rows = recalls.map(({ name, recall, count }) =>
    row(
      null,
      wrapping(name),
      count ? `${Math.round(100 * recall)}%` : NONE,
      count,
      h("td", { style: "width: 25%" }, bar(recall)),
    ),
  );
  return section(
    "classes",
    "Recall by class",
    table("Recall by class, the worst first", ["class", "recall", "images", ""], rows, true),
  );
}

function matrixSection({ sweep, mistakes: { matrix, totals } }) {
  const cell = (truth) => (count, predicted) => {
    const share = count && Math.round(8 + (45 * count) / totals[truth]);
    const tint = `color-mix(in srgb, var(--${truth === predicted ? "accent" : "bad"}) ${share}%, transparent)`;
    const title = `${sweep.classes[truth]} taken for ${sweep.classes[predicted]}`;
    return h("td", { style: `background: ${tint}`, title }, count || "");
  };
  const rows = sweep.classes.map((name, truth) =>
    h(
      "tr",
      null,
      h("th", { scope: "row", title: name }, h("b", null, truth + 1), ` ${name}`),
      matrix[truth].map(cell(truth)),
    ),
  );
  return section(
    "matrix",
    "Confusion matrix",
    hint("A row is a true class, and a column the predicted class of that number."),
    table("Confusion matrix", ["", ...sweep.classes.map((_, index) => index + 1)], rows),
  );
}
