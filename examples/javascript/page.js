// Shows the boxes for whichever model and image are chosen.

import * as ort from "./node_modules/onnxruntime-web/dist/ort.wasm.min.mjs";
import { load, RuntimeError } from "./detector.js";
import { paint } from "./image.js";

ort.env.wasm.proxy = true; // the model runs in a worker, so the page stays alive

const $ = (selector) => document.querySelector(selector);
const context = $("canvas").getContext("2d", { willReadFrequently: true });
let loaded = null;
let queue = Promise.resolve(); // one run at a time, so that the last choice is the one shown

// Choosing the same path again is a "cancel", although the file may have changed.
for (const event of ["change", "cancel"]) $("form").addEventListener(event, refresh);
new ResizeObserver(hideCollidingLabels).observe($("figure"));
refresh();

function refresh() {
  say("Working…");
  const turn = (queue = queue.then(async () => {
    if (turn !== queue) return;
    const found = await update().catch((error) => `Error: ${error.message}`);
    if (turn === queue) (Array.isArray(found) ? show : say)(found);
  }));
}

/** The boxes, or what is still needed. */
async function update() {
  const [model, image] = [$("#model").files[0], $("#image").files[0]];
  if (loaded?.model !== model) {
    await loaded?.detector.release(); // WebAssembly's memory is not garbage-collected
    loaded = null;
    const read = async () => load(ort, new Uint8Array(await model.arrayBuffer()));
    if (model) loaded = { model, detector: await about(model, read()) };
  }
  if (!model || !image) return `Choose ${model ? "an image" : image ? "a model" : "a model and an image"}.`;
  return about(model, loaded.detector.detect(await about(image, paint(image, context))));
}

function about(file, work) {
  return work.catch((error) => {
    if (error instanceof RuntimeError) throw error;
    const isStale = ["NotReadableError", "NotFoundError"].includes(error.name);
    throw new Error(`${file.name}: ${isStale ? "it has changed or moved. Choose it again." : (error.message ?? error)}`);
  });
}

function say(text) {
  $("#results").hidden = true;
  $("#status").textContent = text;
}

function show(found) {
  say(`Found ${found.length} ${found.length === 1 ? "object" : "objects"}.`);
  $("#boxes").replaceChildren(...found.toReversed().flatMap(marks));
  $("tbody").replaceChildren();
  for (const { name, confidence, box } of found) {
    const row = $("tbody").insertRow();
    const cells = [name, confidence.toFixed(2), ...box.map((edge) => edge.toFixed(1))];
    for (const text of cells) row.insertCell().textContent = text;
  }
  $("#results").hidden = false;
  hideCollidingLabels();
}

/** Best first, a label is left out if it would touch another, or cover most of another object's box. */
function hideCollidingLabels() {
  const labels = [...document.querySelectorAll(".label")].reverse();
  const areas = labels.map((label) => label.getBoundingClientRect());
  const boxes = labels.map((label) => label.previousSibling.getBoundingClientRect());
  const shared = (a, b) =>
    Math.max(0, Math.min(a.right, b.right) - Math.max(a.left, b.left)) *
    Math.max(0, Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top));
  const shown = [];
  areas.forEach((area, own) => {
    const hidesBox = (box, other) => other !== own && shared(area, box) > (box.width * box.height) / 2;
    const collides = shown.some((other) => shared(area, other)) || boxes.some(hidesBox);
    labels[own].style.visibility = collides ? "hidden" : "";
    if (!collides) shown.push(area);
  });
}

/** Elements over the canvas, not pixels in it, so that they keep their size when the image shrinks to fit. */
function marks({ class_id, name, confidence, box }) {
  const { width, height } = context.canvas;
  const [left, top, right, bottom] = box.map((edge, side) => (100 * edge) / (side % 2 ? height : width));
  const mark = (className, place, textContent) => {
    const element = Object.assign(document.createElement("div"), { className, textContent });
    element.style = `--colour: hsl(${class_id * 137.5} 90% 65%); ${place}`;
    return element;
  };
  const side = left + right < 100 ? `left: ${left}%` : `right: ${100 - right}%`;
  return [
    mark("box", `inset: ${top}% ${100 - right}% ${100 - bottom}% ${left}%`, ""),
    mark("label", `${side}; top: max(0%, ${top}% - 1.5em)`, `${name} ${confidence.toFixed(2)}`),
  ];
}
