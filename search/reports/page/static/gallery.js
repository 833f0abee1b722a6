// The pictures of the winner's mistakes, a page at a time.

const PICTURES_A_PAGE = 24;
const LISTED_GROUPS = 200;

/** A case has a `sample`, the `output` whose heat map it may have, and a `caption`. */
function gallery(name, cases, size, { images }, choices, nouns) {
  const items = cases.map(({ sample, output, caption }) => ({
    ...images?.by_id[sample],
    heat: images?.heat?.[`${sample} ${output}`],
    caption,
  }));
  const page = paged(name, items, size, choices, ...nouns);
  const one = ({ src, heat, caption, name: path }, offset) =>
    h(
      "figure",
      { title: path },
      src && enlargeable(name, items, page.first + offset),
      heat && h("img", { src: heat, alt: `Heat map: ${caption}`, class: "heat" }),
      h("figcaption", null, h("b", null, caption), path && h("span", null, path.split("/").at(-1))),
    );
  return { controls: page.controls, pictures: h("div", { class: "thumbs" }, page.items.map(one)) };
}

/**
 * A list of the groups, beside the pictures of those that are chosen. A group has a `key` of several words, a
 * `caption`, the `output`, its `samples`, their `count`, and the `total` that this is out of. The choice
 * `mistakes` is a key or its first word, and `describe` gives the title for a first word.
 */
function groupedMistakes(data, groups, choices, describe) {
  if (!groups.length) return null;
  const offered = groups.flatMap(({ key }) => [key, key.split(" ")[0]]);
  const chosen = stillOffered(choices, "mistakes", offered) ?? "";
  const shown = groups.filter(({ key }) => !chosen || `${key} `.startsWith(`${chosen} `));
  const cases = shown.flatMap(({ samples, output, caption }) =>
    samples.map((sample) => ({ sample, output, caption })),
  );
  const title = chosen && (shown.find(({ key }) => key === chosen)?.caption ?? describe(chosen));
  const entry = (key, text, figure) =>
    chooser(
      "mistakes",
      key,
      { "aria-pressed": String(key === chosen) },
      text,
      h("span", { class: "small" }, figure),
    );
  const list = [
    entry("", "All mistakes", data.mistakes.count.toLocaleString("en")),
    groups
      .slice(0, LISTED_GROUPS)
      .map(({ key, caption, count, total }) => entry(key, caption, `${count} of ${total}`)),
  ];
  const { controls, pictures } = gallery("mistakes", cases, PICTURES_A_PAGE, data, choices, ["mistake"]);
  const unlisted = data.mistakes.count - sum(groups.map(({ samples }) => samples.length));
  return [
    unlisted > 0 &&
      hint(withCode(`${countText(unlisted, "more mistake")} are listed by \`thawtune errors\`.`)),
    h(
      "div",
      { id: "mistakes", class: "mistakes" },
      h("div", { class: "groups", role: "group", "aria-label": "Which mistakes to show" }, list),
      h(
        "div",
        null,
        h(
          "div",
          { class: "controls" },
          controls,
          title
            ? [h("b", { id: "chosen-mistakes" }, title), chooser("mistakes", "", null, "Show all")]
            : null,
        ),
        pictures,
      ),
    ),
  ];
}

function imagesNote({ images }) {
  return images?.note ? [" ", withCode(images.note)] : null;
}
