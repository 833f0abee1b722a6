// How the winner does on each tag of the validation images.

function wrongTagItem({ sweep, mistakes, images }, { tag, is_missed: isMissed, count, samples }) {
  const name = sweep.classes[tag];
  const mistake = isMissed ? "missed" : "wrongly given";
  const total = isMissed ? mistakes.totals[tag] : mistakes.hits[tag] + mistakes.extra[tag];
  return h(
    "li",
    { id: `tag-${tag}-${isMissed ? "missed" : "extra"}` },
    h("b", null, name),
    ` ${mistake} `,
    outOf(count, total),
    thumbnails(images, samples, tag, () => `${name}, ${mistake}`),
  );
}

function wrongTagsSection(data) {
  const { wrong, images } = data.mistakes;
  return section(
    "wrong-tags",
    "Tags that the winner gets wrong",
    hint(
      `It has a wrong tag on ${wrong.toLocaleString("en")} of ${countText(images, "validation image")}.`,
      wrong > 0 && [" The most frequent mistakes come first, each with its worst images. ", data.images?.note],
    ),
    mistakeGroups(data.mistakes, "mistake", (group) => wrongTagItem(data, group)),
  );
}

function byTagSection({ sweep, mistakes: { totals, hits, extra, average_precisions: areas } }) {
  const percent = (part, whole) => (whole ? `${Math.round((100 * part) / whole)}%` : NONE);
  const worstFirst = [...sweep.classes.keys()].sort((a, b) => (areas[a] ?? 2) - (areas[b] ?? 2));
  const rows = worstFirst.map((tag) =>
    row(
      null,
      wrapping(sweep.classes[tag]),
      totals[tag],
      percent(hits[tag], hits[tag] + extra[tag]),
      percent(hits[tag], totals[tag]),
      scoreText(areas[tag]),
      h("td", { style: "width: 25%" }, bar(areas[tag])),
    ),
  );
  const heads = ["tag", "images", "precision", "recall", "average precision", ""];
  return section(
    "tags",
    "Precision and recall by tag",
    hint("Here a tag is given from a probability of a half. An export has its own threshold for each tag."),
    table("Precision and recall by tag, the worst first", heads, rows, true),
  );
}
