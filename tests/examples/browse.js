// Uses the example page as a person would: node browse.js ADDRESS CHROMIUM SCREENSHOT [MODEL PICTURE]...

import { chromium } from "playwright-core";

const [address, executablePath, screenshot, ...files] = process.argv.slice(2);
const args = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"];
const browser = await chromium.launch({ executablePath, args });
try {
  const page = await browser.newPage({ viewport: { width: 900, height: 950 } });
  for (let at = 0; at < files.length; at += 2) {
    await page.goto(address);
    await page.getByLabel("Converted model").setInputFiles(files[at]);
    await page.getByLabel("Picture", { exact: true }).setInputFiles(files[at + 1]);
    const status = await page.getByText(/^(Found|Error)/).textContent();
    const rows = await page.$$eval("tbody tr", (all) => all.map((row) => [...row.cells].map((c) => c.textContent)));
    console.log(JSON.stringify({ status, rows }));
  }
  await page.screenshot({ path: screenshot });
} finally {
  await browser.close();
}
