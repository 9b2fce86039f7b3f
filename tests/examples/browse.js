// Uses a page as a person would, in Chromium or Firefox: node browse.js BROWSER SCREENSHOT URL WIDTH STEPS
// STEPS is a JSON list. Each step gives a value for each input by its label, or a `copy` to make first, or a new
// `width`. A line reports on it.

import { copyFile } from "node:fs/promises";
import puppeteer from "puppeteer-core";

const [executablePath, screenshot, url, firstWidth, steps] = process.argv.slice(2);
const chromium = {
  args: [
    "--disable-gpu",
    "--disable-quic",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ...(process.getuid?.() === 0 ? ["--no-sandbox"] : []),
  ],
};
const firefox = { browser: "firefox", extraPrefsFirefox: { "network.dns.disabled": true } };

/** Notes the longest freeze, and how many sessions the page has made and not released. */
async function watch() {
  Object.assign(window, { freeze: 0, sessions: 0 });
  const note = (tasks) => (freeze = Math.max(freeze, ...tasks.getEntries().map((task) => task.duration)));
  new PerformanceObserver(note).observe({ type: "longtask" });
  const { InferenceSession } = await import("./node_modules/onnxruntime-web/dist/ort.wasm.min.mjs");
  const [create, release] = [InferenceSession.create, InferenceSession.prototype.release];
  InferenceSession.create = (...given) => create(...given).then((session) => (sessions++, session));
  InferenceSession.prototype.release = function () {
    return release.call(this).then(() => sessions--);
  };
}

async function report() {
  await document.querySelector("img")?.decode().catch(() => {});
  for (let frame = 0; frame < 2; frame++) await new Promise(requestAnimationFrame);
  const isShown = (one) => one.checkVisibility({ visibilityProperty: true });
  const shown = (selector) => [...document.querySelectorAll(selector)].filter(isShown);
  const edges = (element) => ["left", "top", "right", "bottom"].map((side) => element.getBoundingClientRect()[side]);
  return {
    status: document.querySelector("#status").textContent,
    text: document.body.innerText,
    rows: shown("tbody tr").map((row) => [...row.cells].map((cell) => cell.textContent)),
    labels: shown(".label").map(edges),
    boxes: shown(".box").map(edges),
    figure: shown("figure").map(edges)[0],
    width: document.documentElement.scrollWidth,
    freeze: window.freeze,
    sessions: window.sessions,
  };
}

async function fill(page, label, value) {
  const input = await page.$(`::-p-xpath(//label[normalize-space(text()[1])="${label}"]/input)`);
  const type = await input.evaluate((one) => one.type);
  if (type === "file") return input.uploadFile(...[value].flat());
  await input.click({ count: 3 });
  if (type !== "radio") await input.type(`${value}\n`);
}

const browser = await puppeteer.launch({ executablePath, ...(/firefox/i.test(executablePath) ? firefox : chromium) });
try {
  const page = await browser.newPage();
  const isSettled = () => /^(Found|Error|Choose)/.test(document.querySelector("#status").textContent);
  const settled = () => page.waitForFunction(isSettled, { timeout: 120_000 });
  await page.setViewport({ width: Number(firstWidth), height: 950 });
  await page.goto(url);
  await settled();
  if (await page.$("#model")) await page.evaluate(watch).catch(() => {}); // there is nothing without the packages
  for (const { copy, width, ...inputs } of JSON.parse(steps)) {
    if (copy) await copyFile(...copy);
    if (width) await page.setViewport({ width, height: 950 });
    for (const [label, value] of Object.entries(inputs)) await fill(page, label, value);
    await settled();
    console.log(JSON.stringify(await page.evaluate(report)));
  }
  await page.screenshot({ path: screenshot });
} finally {
  await browser.close();
}
