"use strict";

const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const byId = (id) => document.getElementById(id) ?? { value: "" }; // a classifier's page lacks some parts
const [classField, kindField] = [byId("class"), byId("kind")];
const NONE = "-1";
const HIT = "0";

/** Shows the images with a box that passes the test, those with the most first, and fades their other boxes. */
function show(section, test) {
  let images = 0;
  let boxes = 0;
  for (const card of all(`${section} figure`)) {
    const marks = all("g", card);
    const passing = test ? marks.filter((mark) => test(mark.dataset)) : marks;
    for (const mark of marks) mark.classList.toggle("aside", !passing.includes(mark));
    card.hidden = !passing.length;
    card.style.order = test ? -passing.length : 0;
    images += passing.length > 0;
    boxes += passing.length;
  }
  for (const note of all(`${section} .empty`)) note.hidden = images > 0;
  return test ? `${boxes} in ${images} image${images === 1 ? "" : "s"} here` : "";
}

/** `cell` is a test that stands in for the fields' own. */
function applyFilters(cell) {
  const [chosen, kinds] = [classField.value, kindField.value];
  const ofClass = ({ label, found }) => !chosen || chosen === label || chosen === found;
  const ofKind = ({ kind }) => kind !== HIT && (!kinds || kinds.includes(kind));
  byId("count").value = show("#mistakes", cell ?? (chosen || kinds ? (mark) => ofClass(mark) && ofKind(mark) : null));
  show("#unlabelled", ofClass);
  for (const one of all("[data-class]")) one.classList.toggle("chosen", one.dataset.class === chosen);
  byId("picked").value = document.querySelector("polyline.chosen")?.textContent ?? "";
  byId("only").value = chosen ? `Only ${classField.selectedOptions[0].text}, as chosen above.` : "";
}

function showCell({ label, found }) {
  classField.value = label === NONE ? found : label;
  kindField.value = label === found ? "" : label === NONE ? "345" : found === NONE ? "1" : "2";
  applyFilters((mark) => mark.label === label && mark.found === found);
  document.getElementById("mistakes").scrollIntoView();
}

function sortBy(heading) {
  const direction = heading.ariaSort === "ascending" ? -1 : 1;
  const key = (row) => row.cells[heading.cellIndex].textContent;
  const number = (row) => parseFloat(key(row).replaceAll(",", "")) || 0;
  const order = heading.cellIndex ? (a, b) => number(a) - number(b) : (a, b) => key(a).localeCompare(key(b));
  const body = document.querySelector("#classes tbody");
  body.append(...all("tr", body).sort((a, b) => direction * order(a, b)));
  for (const other of all("#classes thead th")) other.ariaSort = null;
  heading.ariaSort = direction > 0 ? "ascending" : "descending";
}

function onClick(selector, action) {
  for (const button of all(selector)) button.addEventListener("click", () => action(button));
}

onClick("#classes thead button", (button) => sortBy(button.parentElement));
onClick("#classes tbody button", (button) => {
  const chosen = button.closest("tr").dataset.class;
  classField.value = classField.value === chosen ? "" : chosen;
  applyFilters();
  if (classField.value) (document.getElementById("curves") ?? document.getElementById("mistakes")).scrollIntoView();
});
onClick("#matrix button", (button) => showCell(button.dataset));
onClick("figure button", (button) => {
  button.parentElement.classList.toggle("large");
  button.parentElement.scrollIntoView({ block: "nearest" });
});
document.querySelector(".filters").addEventListener("change", () => applyFilters());
applyFilters(); // a browser keeps the fields' values on reloading
