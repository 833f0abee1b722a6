// What the winner gets wrong on the validation images.

function confusionsSection(data, choices) {
  const { classes } = data.sweep;
  const { count, totals } = data.mistakes;
  const groups = data.mistakes.groups.map((group) => ({
    ...group,
    key: `${group.true} ${group.predicted}`,
    caption: `${classes[group.true]} taken for ${classes[group.predicted]}`,
    output: group.predicted,
    total: totals[group.true],
  }));
  return section(
    "confusions",
    "What the winner confuses",
    hint(
      `It is wrong on ${count.toLocaleString("en")} of ${countText(sum(totals), "validation image")}.`,
      count > 0 && [" The most frequent pairs come first, and in each the worst images.", imagesNote(data)],
    ),
    groupedMistakes(data, groups, choices, (truth) => `${classes[truth]} taken for anything else`),
  );
}

function recallSection({ sweep, mistakes: { totals, hits } }) {
  const recalls = sweep.classes.map((name, index) => ({
    name,
    index,
    recall: hits[index] / totals[index],
    count: totals[index],
  }));
  recalls.sort((a, b) => !a.count - !b.count || a.recall - b.recall);
  const rows = recalls.map(({ name, index, recall, count }) =>
    row(
      null,
      wrapping(recall < 1 ? chooser("mistakes", index, { class: "link" }, name) : name),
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

function matrixSection({ sweep, mistakes: { matrix, totals } }, choices) {
  const cell = (truth) => (count, column) => {
    const predicted = matrix.classes[column];
    const share = count && Math.round(8 + (45 * count) / totals[truth]);
    const tint = `color-mix(in srgb, var(--${truth === predicted ? "accent" : "bad"}) ${share}%, transparent)`;
    const title = `${sweep.classes[truth]} taken for ${sweep.classes[predicted]}`;
    const key = `${truth} ${predicted}`;
    const attributes = {
      "aria-label": `${title}: ${count}`,
      "aria-pressed": String(key === choices.mistakes),
    };
    const content = truth === predicted ? count : chooser("mistakes", key, attributes, count);
    return h("td", { style: `background: ${tint}`, title }, count > 0 && content);
  };
  const rows = matrix.classes.map((truth, place) =>
    h(
      "tr",
      null,
      h(
        "th",
        { scope: "row", title: sweep.classes[truth] },
        h("b", null, place + 1),
        ` ${sweep.classes[truth]}`,
      ),
      matrix.counts[place].map(cell(truth)),
    ),
  );
  const isPart = matrix.classes.length < sweep.classes.length;
  return section(
    "matrix",
    isPart ? `Confusion matrix of the ${matrix.classes.length} most confused classes` : "Confusion matrix",
    hint(
      "A row is a true class, and a column the predicted class of that number. Click a mistake to see its images.",
    ),
    table("Confusion matrix", ["", ...matrix.classes.map((_, place) => place + 1)], rows),
  );
}
