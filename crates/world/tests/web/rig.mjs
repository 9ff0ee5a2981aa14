// A project under a temporary HOME, a real `world serve` on a terminal, and the checks that every page must pass.

import { spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import { createRequire } from "node:module";
import path from "node:path";

const repository = path.join(import.meta.dirname, "../../../../");
const require = createRequire(path.join(repository, "target/tools/node/"));
const { test: base, expect } = require("@playwright/test");
const { AxeBuilder } = require("@axe-core/playwright");

export { expect };

/** Html, a script and a change of direction. It must be shown as it stands, with the last spelled out. */
export const HOSTILE = `<img src=x onerror="window.broken=1"><script>window.broken=1</script>\u202e`;
export const HOSTILE_SHOWN = HOSTILE.replace("\u202e", "\\u{202e}");

const PAY = `from decimal import ROUND_HALF_UP, Decimal

CENT = Decimal("0.01")


def to_cents(amount):
    """Rounds an amount to what can be paid."""
    return amount.quantize(CENT, rounding=ROUND_HALF_UP)


def payout(amount, fee_rate):
    return to_cents(amount - amount * fee_rate)
`;

class Rig {
  top = fs.realpathSync(fs.mkdtempSync("/var/tmp/world-test-"));
  project = path.join(this.top, "home/payments");
  env = { HOME: path.join(this.top, "home"), TOP: this.top, PATH: `${path.dirname(process.env.WORLD)}:/usr/bin:/bin` };
  children = [];

  constructor() {
    this.write("src/pay.py", PAY);
    this.write("docs/rounding.md", "Ties go to the even cent, as the bank's do.\n");
  }

  write(name, content) {
    const file = path.join(this.project, name);
    fs.mkdirSync(path.dirname(file), { recursive: true });
    fs.writeFileSync(file, content);
  }

  read(name) {
    return fs.readFileSync(path.join(this.project, name), "utf8");
  }

  example(name) {
    fs.cpSync(path.join(repository, "examples", name), path.join(this.project, "scenarios", name), { recursive: true });
  }

  run(program, ...args) {
    return spawnSync(program, args, { cwd: this.project, env: this.env, encoding: "utf8" });
  }

  /** Its standard output. It must succeed. */
  sh(line, ...args) {
    const { status, stdout, stderr } = this.run("sh", "-ec", line, "sh", ...args);
    expect(status, `${line}\n${stdout}${stderr}`).toBe(0);
    return stdout.trim();
  }

  asPerson(line) {
    return this.sh('script -qec "$1" /dev/null', line);
  }

  call(workspace, tool, args = {}) {
    const { stdout, stderr } = this.run("world", "call", tool, "-w", workspace, "--agent", "coder", "--args", JSON.stringify(args));
    expect(stdout, stderr).toContain('"ok"');
    return JSON.parse(stdout);
  }

  /** An agent with a goal reads a note, and mends the rounding. */
  work() {
    this.sh(`world goal set fix 'Round ties as the bank does' --check 'python3 -B src/pay.py' --budget Workspace.Exec=worktree:20`);
    this.call("fix", "read", { path: "docs/rounding.md" });
    this.call("fix", "edit", { path: "src/pay.py", old_text: "import ROUND_HALF_UP", new_text: "import ROUND_HALF_EVEN" });
    this.call("fix", "edit", { path: "src/pay.py", old_text: "=ROUND_HALF_UP", new_text: "=ROUND_HALF_EVEN" });
  }

  /** Its two streams together are in `output`. */
  start(program, ...args) {
    const child = spawn(program, args, { cwd: this.project, env: this.env });
    const running = { child, output: "", ended: once(child, "close") };
    for (const stream of [child.stdout, child.stderr]) stream.on("data", (bytes) => (running.output += bytes));
    running.found = async (pattern) => {
      await expect.poll(() => running.output).toMatch(pattern);
      return running.output.match(pattern)[0];
    };
    // On a terminal it is stopped as a person would, with Ctrl-C.
    running.stop = () => {
      if (child.exitCode === null) program === "script" ? child.stdin.write("\x03") : child.kill();
      return running.ended;
    };
    this.children.push(running);
    return running;
  }

  async serve(flags = "--listen 127.0.0.1:0") {
    const server = this.start("script", "-qefc", `exec world serve ${flags}`, "/dev/null");
    const link = await server.found(/http:\S+#sign-in=\w{64}/);
    return Object.assign(server, { link, url: new URL(link).origin });
  }

  async serveUnattended(...flags) {
    const server = this.start("world", "serve", "--listen", "127.0.0.1:0", ...flags);
    return Object.assign(server, { url: await server.found(/http:\/\/[\d.]+:\d+(?=\n)/) });
  }

  /** Serves the project, signs in, and goes to a page. */
  async open(page, address, flags = "") {
    const server = await this.serve(`--listen 127.0.0.1:0 ${flags}`);
    await page.goto(server.link);
    await expect(page.getByRole("link", { name: "Workspaces" })).toBeVisible();
    await expect(page.locator("#project")).toHaveText("payments");
    await page.goto(server.url + address);
    return server;
  }

  async end() {
    await Promise.all(this.children.map((child) => child.stop()));
    for (const { name } of JSON.parse(this.run("world", "target", "ls", "--json").stdout).targets) {
      this.run("world", "target", "destroy", name);
    }
    this.sh('chmod -R u+rwx "$TOP"; rm -r "$TOP"');
  }
}

export const test = base.extend({
  rig: async ({ page }, use) => {
    const [rig, faults] = [new Rig(), []];
    page.on("pageerror", (error) => faults.push(error.message));
    page.on("console", (message) => /Content Security|Trusted/.test(message.text()) && faults.push(message.text()));
    page.on("request", (request) => /^(http:\/\/127\.0\.0\.1:|file:|blob:|data:)/.test(request.url()) || faults.push(request.url()));
    rig.faults = faults;
    await use(rig);
    const broken = await page.evaluate(() => window.broken);
    await page.close();
    await rig.end();
    expect({ faults, broken }).toEqual({ faults: [], broken: undefined });
  },
});

/** Every rule of axe at every level, wide and light, then narrow and dark. With SCREENSHOTS set, it keeps pictures there. */
export async function audit(page, name) {
  const levels = ["wcag2a", "wcag2aa", "wcag2aaa", "wcag21a", "wcag21aa", "wcag22aa", "best-practice"];
  for (const [width, colorScheme] of [[375, "dark"], [1280, "light"]]) {
    await page.setViewportSize({ width, height: 800 });
    await page.emulateMedia({ colorScheme });
    const { violations, passes } = await new AxeBuilder({ page }).options({ preload: false }).withTags(levels).setLegacyMode().analyze();
    const found = violations.flatMap(({ id, nodes }) => nodes.slice(0, 3).map((node) => `${id}: ${node.html.slice(0, 200)} ${node.failureSummary}`));
    expect([...passes, ...violations].map(({ id }) => id), "the strictest rules ran").toEqual(expect.arrayContaining(["color-contrast-enhanced", "region"]));
    expect.soft(found, `${name}, ${width} wide`).toEqual([]);
    expect.soft(await page.evaluate(() => document.documentElement.scrollWidth), `${name} fits`).toBeLessThanOrEqual(width);
    if (!process.env.SCREENSHOTS) continue;
    await page.evaluate(() => scrollTo(0, 0));
    await page.screenshot({ path: `${process.env.SCREENSHOTS}/${name}-${width}.png`, fullPage: true, caret: "initial" });
  }
}

export const button = (page, name) => page.getByRole("button", { name, exact: true });
export const heading = (page, name) => page.getByRole("heading", { name });
export const told = (page) => page.locator("#notices");
