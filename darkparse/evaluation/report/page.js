"use strict";

const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const one = (selector) => document.querySelector(selector);
const { names, classes, files, groups, crops, worst } = JSON.parse(one("#data").textContent);

const NONE = -1;
const [HIT, MISSED, WRONG_CLASS] = [0, 1, 2];
const KINDS = ["true positive", "missed", "wrong class", "duplicate", "poorly localized", "no label"];
const CARDS_AT_A_TIME = 48;

/** Strings among the children stay text. */
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const number = (value) => value.toLocaleString("en");
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const nameOf = (id) => `\u2068${names[id]}\u2069`; // isolated, as it may be written from right to left

function describeCell(label, found) {
  if (label === NONE) return `${nameOf(found)}: false positive`;
  if (found === NONE) return `${nameOf(label)}: missed`;
  return label === found ? `${nameOf(label)}: true positive` : `${nameOf(label)} taken for ${nameOf(found)}`;
}

function describeMark({ label, found, kind, confidence }) {
  if (kind === MISSED) return describeCell(label, found);
  return `${label === NONE ? `${nameOf(found)}: ${KINDS[kind]}` : describeCell(label, found)} (${confidence.toFixed(2)})`;
}

// Images

function boxOf([x1, y1, x2, y2], mark, isTruth) {
  const caption = element("span", {}, nameOf(isTruth ? mark.label : mark.found));
  const box = element("span", { className: isTruth ? "box truth" : "box", title: describeMark(mark) }, caption);
  Object.assign(box.style, { left: `${x1}%`, top: `${y1}%`, width: `${x2 - x1}%`, height: `${y2 - y1}%` });
  if (!isTruth) box.dataset.kind = mark.kind;
  return box;
}

/** A whole image would be cluttered by all its ground truth, so it shows only what was missed. */
function photoOf({ url, size, marks }, isWhole) {
  const photo = element("span", { className: "photo" }, element("img", { src: url, alt: "" }));
  photo.style.setProperty("--ratio", size[0] / size[1]);
  for (const mark of [...marks].reverse()) {
    const hasTruth = mark.truth && (!isWhole || mark.kind === MISSED);
    if (mark.box) photo.append(boxOf(mark.box, mark, false));
    if (hasTruth) photo.append(boxOf(mark.truth, mark, true));
  }
  return photo;
}

function cardOf(control, summary, image) {
  const caption = element("figcaption", {}, element("b", {}, summary), element("bdi", {}, files[image]));
  return element("figure", {}, control, caption);
}

function cropCard(crop) {
  const summary = describeMark(crop.marks[0]);
  const button = element("button", { className: "frame", ariaLabel: `Enlarge ${summary}` }, photoOf(crop, false));
  button.ariaPressed = "false";
  button.addEventListener("click", () => {
    button.ariaPressed = String(button.parentElement.classList.toggle("large"));
    button.parentElement.scrollIntoView({ block: "nearest" });
  });
  return cardOf(button, summary, crop.image);
}

// The selection. It is the URL's fragment: a cell's `label` and `found`, a `class` and a `kind`, or an `image`.

function holds(selection, { label, found, kind }) {
  if (selection.has("label")) return selection.get("label") === `${label}` && selection.get("found") === `${found}`;
  const ofClass = !selection.has("class") || [label, found].includes(Number(selection.get("class")));
  return ofClass && (selection.has("kind") ? selection.get("kind").includes(kind) : kind !== HIT);
}

/** Each image with the count that it adds to the selection, the highest first. */
function imagesIn(selection) {
  const counts = new Map();
  for (const group of groups.filter((group) => holds(selection, group))) {
    for (const [image, count] of group.files) counts.set(image, (counts.get(image) ?? 0) + count);
  }
  return [...counts].filter(([image]) => isOfImage(selection, image)).sort((a, b) => b[1] - a[1] || a[0] - b[0]);
}

const isOfImage = (selection, image) => !selection.has("image") || selection.get("image") === `${image}`;

/** Sets the fields to the selection, or as near to a cell as they come, and gives its heading. */
function describe(selection) {
  if (selection.has("label")) {
    const [label, found] = ["label", "found"].map((key) => Number(selection.get(key)));
    one("#class").value = label === NONE ? found : label;
    one("#kind").value = label === found ? HIT : label === NONE ? "345" : found === NONE ? MISSED : WRONG_CLASS;
    return describeCell(label, found);
  }
  for (const key of ["class", "kind"]) one(`#${key}`).value = selection.get(key) ?? "";
  const kind = selection.has("kind") ? one("#kind").selectedOptions[0]?.text.trim() : "mistakes";
  if (selection.has("image")) return `${files[selection.get("image")]}: ${kind}`;
  return `${selection.has("class") ? nameOf(selection.get("class")) : "All classes"}: ${kind}`;
}

function show(selection) {
  const images = imagesIn(selection);
  const total = images.reduce((sum, [, count]) => sum + count, 0);
  const chosen = crops.filter((crop) => holds(selection, groups[crop.group]) && isOfImage(selection, crop.image));
  if (selection.has("label") || selection.has("kind")) chosen.sort((a, b) => b.marks[0].confidence - a.marks[0].confidence);
  one("#selection").textContent = describe(selection);
  const whole = worst.filter(({ image }) => selection.get("image") === `${image}`);
  one("#whole").replaceChildren(...whole.map((image) => photoOf(image, true)));
  listFiles(images, total);
  const grid = one("#examples .cards");
  const addCards = () => {
    const cards = chosen.slice(grid.children.length, grid.children.length + CARDS_AT_A_TIME).map(cropCard);
    grid.append(...cards);
    one("#count").textContent = total ? `Showing ${number(grid.children.length)} of ${number(total)}.` : "There are none.";
    one("#more").hidden = grid.children.length === chosen.length;
    return cards;
  };
  grid.replaceChildren();
  addCards();
  one("#more").onclick = () => addCards()[0].firstChild.focus();
}

/** The list can have many thousands of lines, so it is filled only while it is open. */
function listFiles(images, total) {
  const details = one("#files");
  details.hidden = !total;
  one("#files summary").textContent = `All ${number(total)}, in ${counted(images.length, "file")}`;
  details.ontoggle = () => {
    const lines = document.createDocumentFragment();
    for (const [image, count] of details.open ? images : []) {
      lines.append(element("li", {}, element("bdi", {}, files[image]), " ", element("b", {}, number(count))));
    }
    one("#files ol").replaceChildren(lines);
  };
  details.ontoggle();
}

// Moving about. A history entry remembers the link by which it was left, so that Back returns the focus there.

const selectionIn = (hash) => new URLSearchParams(hash.includes("=") ? hash.slice(1) : "");

function arrive() {
  const isSelection = location.hash.includes("=");
  if (isSelection || !one("#count").textContent) show(selectionIn(location.hash));
  one("#back").hidden = !history.state?.hasOrigin;
  const origin = links[history.state?.link];
  if (origin) {
    origin.focus();
  } else if (isSelection) {
    one("#examples").scrollIntoView();
    one("#selection").focus({ preventScroll: true });
  }
}

function follow(event, link) {
  if (event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  history.replaceState({ ...history.state, link }, "");
  history.pushState({ hasOrigin: true }, "", links[link].hash);
  arrive();
}

function applyFields() {
  const fields = ["class", "kind"].map((key) => [key, one(`#${key}`).value]);
  const selection = new URLSearchParams(fields.filter(([, value]) => value));
  history.replaceState(history.state, "", `#${selection.toString() || "all="}`);
  show(selection);
}

/** The matrix is one stop for Tab, and arrows move within it. */
function setUpMatrix() {
  const cells = all("#matrix a");
  const column = (link) => link.parentElement.cellIndex;
  let current = cells[0];
  for (const [at, link] of cells.entries()) {
    const selection = selectionIn(link.hash);
    const cell = describeCell(Number(selection.get("label")), Number(selection.get("found")));
    link.title = link.ariaLabel = `${cell}, ${link.textContent}`;
    link.tabIndex = link === current ? 0 : -1;
    link.addEventListener("focus", () => {
      current.tabIndex = -1;
      current = Object.assign(link, { tabIndex: 0 });
    });
    link.addEventListener("keydown", (event) => {
      const inColumn = cells.filter((other) => column(other) === column(link));
      const row = inColumn.indexOf(link);
      const next = { ArrowLeft: cells[at - 1], ArrowRight: cells[at + 1], ArrowUp: inColumn[row - 1], ArrowDown: inColumn[row + 1] };
      if (event.altKey || !(event.key in next)) return;
      event.preventDefault();
      next[event.key]?.focus();
    });
  }
  // A cell that gets the focus must not lie under the headings.
  const { offsetWidth, offsetHeight } = one("#matrix thead td");
  one("#confusion .scroll").style.scrollPadding = `${offsetHeight}px 4em 0 ${offsetWidth}px`;
}

function sortBy(heading) {
  const direction = heading.ariaSort === "ascending" ? -1 : 1;
  const key = (row) => row.cells[heading.cellIndex].textContent;
  const value = (row) => parseFloat(key(row).replaceAll(",", "")) || 0;
  const order = heading.cellIndex ? (a, b) => value(a) - value(b) : (a, b) => key(a).localeCompare(key(b));
  const body = one("#classes tbody");
  body.append(...all("tr", body).sort((a, b) => direction * order(a, b)));
  for (const other of all("#classes thead th")) other.ariaSort = null;
  heading.ariaSort = direction > 0 ? "ascending" : "descending";
}

function setUpWorstImages() {
  const mistakes = new Map(imagesIn(selectionIn("")));
  const advice = worst.length ? " Choose one to see it large, with crops of its mistakes." : "";
  one("#faulty").textContent = `${number(mistakes.size)} of ${counted(files.length, "image")} have a mistake.${advice}`;
  for (const whole of worst) {
    const link = element("a", { className: "frame", href: `#image=${whole.image}` }, photoOf(whole, true));
    link.ariaLabel = `The mistakes in ${files[whole.image]}`;
    one("#worst .cards").append(cardOf(link, counted(mistakes.get(whole.image), "mistake"), whole.image));
  }
}

setUpMatrix();
setUpWorstImages();
const links = all('a[href*="="]');
for (const [at, link] of links.entries()) link.addEventListener("click", (event) => follow(event, at));
for (const button of all("#classes thead button")) button.addEventListener("click", () => sortBy(button.parentElement));
one("#class").append(...classes.map((id) => new Option(names[id], id)));
one("#curve").append(...all("polyline[data-class]").map((line) => new Option(line.textContent, line.dataset.class)));
one("#curve").addEventListener("change", ({ target }) => {
  for (const line of all("polyline")) line.classList.toggle("chosen", line.dataset.class === target.value);
});
one("#examples .fields").addEventListener("change", applyFields);
one("#back").addEventListener("click", () => history.back());
addEventListener("popstate", arrive);
arrive();
