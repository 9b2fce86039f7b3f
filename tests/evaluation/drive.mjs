// A browser that takes orders: node drive.mjs BROWSER
// Each line of input is a JSON list of an action and its arguments, and each line of output its answer.

import { createInterface } from "node:readline";
import puppeteer from "puppeteer-core";

const executablePath = process.argv[2];
const asRoot = process.getuid?.() === 0 ? ["--no-sandbox"] : [];
const chromium = { args: ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND", ...asRoot] };
const firefox = { browser: "firefox", extraPrefsFirefox: { "network.dns.disabled": true } };
const browser = await puppeteer.launch({ executablePath, ...(/firefox/i.test(executablePath) ? firefox : chromium) });
const page = await browser.newPage();
const errors = [];
page.on("pageerror", (error) => errors.push(String(error)));

const helpers = `
  const all = (selector, within = document) => [...within.querySelectorAll(selector)];
  const one = (selector) => document.querySelector(selector);
  const texts = (selector) => all(selector).map((element) => element.textContent);
  const edges = (element) => element.getBoundingClientRect().toJSON();
`;
const actions = {
  open: async (url, width) => {
    await page.goto("about:blank");
    await page.setViewport({ width, height: 844 });
    await page.goto(url);
  },
  click: (selector) => page.click(selector),
  press: (key) => page.keyboard.press(key),
  select: (selector, value) => page.select(selector, value),
  back: () => page.evaluate("new Promise((done) => { addEventListener('popstate', () => done()); history.back(); })"),
  ask: (expression) => page.evaluate(`(async () => { ${helpers} return ${expression}; })()`),
  screenshot: async (path) => void (await page.screenshot({ path })),
};

for await (const line of createInterface({ input: process.stdin })) {
  const [action, ...given] = JSON.parse(line);
  const value = await actions[action](...given).catch((error) => void errors.push(String(error)));
  console.log(JSON.stringify({ value: value ?? null, errors: errors.splice(0) }));
}
await browser.close();
