// How the winner does on each tag of the validation images.

function wrongTagsSection(data, choices) {
  const { classes } = data.sweep;
  const { wrong, images, totals, hits, extra } = data.mistakes;
  const groups = data.mistakes.groups.map(({ tag, is_missed: isMissed, count, samples }) => ({
    key: `${tag} ${isMissed ? "missed" : "extra"}`,
    caption: `${classes[tag]} ${isMissed ? "missed" : "wrongly given"}`,
    output: tag,
    samples,
    count,
    total: isMissed ? totals[tag] : hits[tag] + extra[tag],
  }));
  return section(
    "wrong-tags",
    "Tags that the winner gets wrong",
    hint(
      `It has a wrong tag on ${wrong.toLocaleString("en")} of ${countText(images, "validation image")}.`,
      wrong > 0 && [
        " The most frequent mistakes come first, and in each the worst images.",
        imagesNote(data),
      ],
    ),
    groupedMistakes(data, groups, choices, (tag) => `${classes[tag]} missed or wrongly given`),
  );
}

function byTagSection({ sweep, mistakes: { totals, hits, extra, average_precisions: areas } }) {
  const percent = (part, whole) => (whole ? `${Math.round((100 * part) / whole)}%` : NONE);
  const worstFirst = [...sweep.classes.keys()].sort((a, b) => (areas[a] ?? 2) - (areas[b] ?? 2));
  const name = (tag) =>
    extra[tag] || hits[tag] < totals[tag]
      ? chooser("mistakes", tag, { class: "link" }, sweep.classes[tag])
      : sweep.classes[tag];
  const rows = worstFirst.map((tag) =>
    row(
      null,
      wrapping(name(tag)),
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
