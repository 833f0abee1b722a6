// Shows a picture large. The arrow keys go through the others of its gallery.

const galleries = new Map(); // by name: the items

/** A modal dialog, which is removed when it closes. */
function showDialog(id, label, content) {
  const dialog = h("dialog", { id, "aria-label": label }, content);
  dialog.addEventListener("close", () => dialog.remove());
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

/** An item has its picture's `src`, a `caption` and a `name`. It may have a `large` picture and a `heat` map. */
function enlargeable(gallery, items, place) {
  galleries.set(gallery, items);
  const { src, caption } = items[place];
  const attributes = { type: "button", class: "picture", "data-gallery": gallery, "data-place": place };
  return h("button", attributes, h("img", { src, alt: caption }));
}

function viewerContent(items, place) {
  const { src, large, heat, caption, name } = items[place];
  const turn = (text, step) =>
    h("button", { "data-step": step, "aria-disabled": String(!items[place + step]) }, text);
  return h(
    "div",
    null,
    h(
      "div",
      { class: "pictures" },
      src && h("img", { src: large ?? src, alt: caption }),
      heat && h("img", { src: heat, alt: `Heat map: ${caption}` }),
    ),
    h("p", null, h("b", null, caption)),
    hint(name),
    h(
      "div",
      { class: "controls" },
      items.length > 1 && [turn("Previous", -1), turn("Next", 1)],
      h("span", { class: "small" }, items.length > 1 && `${place + 1} of ${items.length}`),
      h("button", { "data-close": true, autofocus: true }, "Close"),
    ),
  );
}

/** It keeps the items that it began with, whatever becomes of the page behind it. */
function openViewer(gallery, first) {
  const items = galleries.get(gallery);
  let place = first;
  const dialog = showDialog("viewer", "The picture, enlarged", viewerContent(items, place));
  const turn = (step) => {
    if (!items[place + step]) return;
    place += step;
    morph(dialog.firstChild, viewerContent(items, place));
  };
  dialog.addEventListener("keydown", ({ key }) => turn({ ArrowLeft: -1, ArrowRight: 1 }[key]));
  dialog.addEventListener("click", ({ target }) => {
    if (target === dialog || target.hasAttribute("data-close")) dialog.close();
    else turn(Number(target.dataset.step));
  });
}

addEventListener("click", ({ target }) => {
  const { gallery, place } = target.closest("button")?.dataset ?? {};
  if (gallery) openViewer(gallery, Number(place));
});
