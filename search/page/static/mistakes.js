// What the winner gets wrong on the validation images.

const OPEN_GROUPS = 6;

/**
 * `describe` gives the alternative text for a sample's place, and `caption` what stands below it.
 * `output` is the class, tag or target whose heat maps are shown, where there are any.
 */
function thumbnails(images, samples, output, describe, caption = () => null) {
  const picture = (sample, place) => {
    const found = images?.by_id[sample];
    const heat = images?.heat?.[`${sample} ${output}`];
    return (
      found &&
      h(
        "figure",
        { title: found.name },
        h("img", { src: found.src, alt: describe(place) }),
        heat && h("img", { src: heat, alt: `Heat map: ${describe(place)}`, class: "heat" }),
        caption(place),
        h("figcaption", null, found.name.split("/").at(-1)),
      )
    );
  };
  return h("div", { class: "thumbs" }, samples.map(picture));
}

/** The groups of images with the same mistake. All but the first few are folded away. */
function mistakeGroups({ groups, group_count: count }, noun, item) {
  const list = (some) => h("ul", { class: "rows confusions" }, some.map(item));
  const more = groups.slice(OPEN_GROUPS);
  const rest = count > groups.length ? `, of ${count.toLocaleString("en")} in all` : "";
  return [
    list(groups.slice(0, OPEN_GROUPS)),
    more.length > 0 &&
      h("details", null, h("summary", null, countText(more.length, `more ${noun}`), rest), list(more)),
  ];
}

function outOf(count, total) {
  return h("span", { class: "small", style: "white-space: nowrap" }, `${count} of ${total}`);
}

function confusionItem({ sweep, mistakes, images }, { true: truth, predicted, count, samples }) {
  const [isA, takenFor] = [sweep.classes[truth], sweep.classes[predicted]];
  return h(
    "li",
    { id: `pair-${truth}-${predicted}` },
    h("b", null, isA),
    " taken for ",
    h("b", null, takenFor),
    " ",
    outOf(count, mistakes.totals[truth]),
    thumbnails(images, samples, predicted, () => `${isA}, taken for ${takenFor}`),
  );
}

function confusionsSection(data) {
  const { group_count: count, totals, hits } = data.mistakes;
  const wrong = `It is wrong on ${(sum(totals) - sum(hits)).toLocaleString("en")} of ${countText(sum(totals), "validation image")}.`;
  return section(
    "confusions",
    "What the winner confuses",
    hint(
      wrong,
      count > 0 && [" The most frequent pairs come first, each with its worst images. ", data.images?.note],
    ),
    mistakeGroups(data.mistakes, "pair", (group) => confusionItem(data, group)),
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
