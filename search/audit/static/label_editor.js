// A dialog in which the reviewer gives an image any label: a class, some tags or its numbers.

function labelText(value) {
  if (audit.task === "multiclass") return audit.classes[value];
  if (audit.task === "multilabel") return value.map((tag) => audit.classes[tag]).join(", ") || "no tag";
  if (value.length === 1) return String(value[0]);
  return value.map((number, target) => `${audit.classes[target]} ${number ?? "unknown"}`).join(", ");
}

/** Each kind of editor has its `fields`, and can `read` the label from them. */
function classEditor(value, form) {
  const options = audit.classes.map((name, index) => h("option", { selected: index === value }, name));
  const size = Math.max(2, Math.min(10, options.length));
  const list = h("select", { size, "aria-label": "Class" }, options);
  const examples = h("div");
  const showExamples = () =>
    examples.replaceChildren(typicalPanel(String(list.selectedIndex), "editor") ?? "");
  list.addEventListener("change", showExamples);
  list.addEventListener("keydown", (event) => {
    if (event.key !== "Enter") return;
    event.preventDefault();
    form.requestSubmit();
  });
  showExamples();
  return {
    fields: [hint("Type the start of its name, or use the arrow keys."), list, examples],
    read: () => list.selectedIndex,
  };
}

function tagsEditor(value) {
  const boxes = audit.classes.map((_, tag) => h("input", { type: "checkbox", checked: value.includes(tag) }));
  const labels = boxes.map((box, tag) => h("label", null, box, ` ${audit.classes[tag]}`));
  return {
    fields: [hint("Tab goes to the next tag, and Space ticks it."), h("div", { class: "fields" }, labels)],
    read: () => [...boxes.keys()].filter((tag) => boxes[tag].checked),
  };
}

/** Why a text is no number, or "" if it is one. Its decimals may follow a comma, as in a label file. */
function numberProblem(text) {
  if (/^[-+]?[1-9]\d{0,2},\d{3}$/.test(text))
    return "This comma could stand for decimals or thousands. Write decimals with a point, and no other mark.";
  const isNumber = /^[-+]?(\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d+)?$/i.test(text);
  return !text || (isNumber && Math.abs(numberOf(text)) <= 1e18) ? "" : "Write a number, such as 10.25.";
}

function numberOf(text) {
  return text ? Number(text.replace(",", ".")) : null;
}

function numbersEditor(value) {
  // Not of the type "number", in which a browser drops a comma as it is typed.
  const inputs = value.map((number) =>
    h("input", {
      type: "text",
      inputmode: "decimal",
      value: number,
      required: number !== null,
      pattern: ".*\\S.*",
    }),
  );
  for (const input of inputs)
    input.addEventListener("input", () => input.setCustomValidity(numberProblem(input.value.trim())));
  const labels = inputs.map((input, target) => h("label", null, input, ` ${audit.classes[target]}`));
  return {
    fields: h("div", { class: "fields" }, labels),
    read: () => inputs.map((input) => numberOf(input.value.trim())),
  };
}

/** Calls `done` with the new label, unless the reviewer cancels. */
function editLabel(value, done) {
  const form = h("form");
  const editors = { multiclass: classEditor, multilabel: tagsEditor, regression: numbersEditor };
  const { fields, read } = editors[audit.task](value, form);
  const cancel = h("button", { type: "button" }, h("kbd", null, "Esc"), "Cancel");
  const buttons = h(
    "div",
    { class: "controls" },
    h("button", null, h("kbd", null, "Enter"), "Relabel"),
    cancel,
  );
  form.append(h("h2", null, "The right label"), ...[fields].flat(), buttons);
  const dialog = showDialog("editor", "The right label", form);
  form.querySelector("input[type=text]")?.select();
  cancel.addEventListener("click", () => dialog.close());
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    dialog.close();
    done(read());
  });
}
