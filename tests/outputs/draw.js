// Draws on the preview as a person would: node draw.js CHROMIUM URL WIDTH SHAPES SCREENSHOTS
// SHAPES is JSON: for each kind, its points as shares of the image. A narrow page is a phone's, and is tapped.

import puppeteer from "puppeteer-core";

const [executablePath, url, width, shapes, screenshots] = process.argv.slice(2);
const args = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"];
const browser = await puppeteer.launch({ executablePath, args: process.getuid?.() ? args : [...args, "--no-sandbox"] });
try {
  const [page, isPhone, options] = [await browser.newPage(), width < 600, []];
  await page.setViewport({ width: Number(width), height: 800, isMobile: isPhone, hasTouch: isPhone });
  await page.goto(url);
  const image = await page.waitForSelector("canvas", { visible: true });
  for (const [kind, points] of Object.entries(JSON.parse(shapes))) {
    await page.click(`[value=${kind}]`);
    await page.click("#name", { count: 3 });
    await page.type("#name", `my ${kind}`);
    await image.scrollIntoView();
    const box = await image.boundingBox();
    for (const [across, down] of points) {
      const [x, y] = [box.x + across * box.width, box.y + down * box.height];
      await (isPhone ? page.touchscreen.tap(x, y) : page.mouse.click(x, y));
    }
    await page.waitForSelector("#option", { visible: true });
    options.push(await page.$eval("#option", (option) => option.value));
    await page.screenshot({ path: `${screenshots}-${kind}.png`, fullPage: true });
  }
  const seen = await page.evaluate(() => ({ text: document.body.innerText, width: document.documentElement.scrollWidth }));
  console.log(JSON.stringify({ options, ...seen }));
} finally {
  await browser.close();
}
