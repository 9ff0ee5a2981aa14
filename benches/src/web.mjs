// For each page, prints the median time in Chromium from a click on a link to the frame that shows it.

import { execFileSync } from "node:child_process";
import { createRequire } from "node:module";

const { chromium } = createRequire(new URL("../../target/tools/node/", import.meta.url))("@playwright/test");
const [url, session, ...addresses] = process.argv.slice(2);

function visit(href) {
  return new Promise((resolve) => {
    const link = Object.assign(document.createElement("a"), { href });
    document.querySelector("footer").append(link);
    const since = performance.now();
    new MutationObserver((_, observer) => {
      observer.disconnect();
      requestAnimationFrame(() => setTimeout(() => resolve(performance.now() - since)));
    }).observe(document.body, { childList: true });
    link.click();
  });
}

const executablePath = execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim();
const browser = await chromium.launch({ executablePath });
const page = await browser.newPage();
await page.addInitScript((session) => localStorage.setItem("world-session", session), session);
await page.goto(`${url}/releases`);
await page.getByRole("heading", { name: "Releases" }).waitFor();
await page.getByLabel("Pause updates").check();
for (const address of addresses) {
  const times = [];
  while (times.length < 11) {
    await page.evaluate(visit, "/releases");
    times.push(await page.evaluate(visit, address));
  }
  console.log(times.sort((a, b) => a - b)[5].toFixed(0));
}
await browser.close();
