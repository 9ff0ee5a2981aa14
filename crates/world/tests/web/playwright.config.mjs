import { execFileSync } from "node:child_process";

export default {
  outputDir: "../../../../target/tmp/web",
  reporter: "list",
  fullyParallel: true,
  forbidOnly: true,
  workers: 2,
  timeout: 180_000,
  expect: { timeout: 20_000 },
  use: {
    viewport: { width: 1280, height: 800 },
    launchOptions: { executablePath: execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim() },
  },
};
