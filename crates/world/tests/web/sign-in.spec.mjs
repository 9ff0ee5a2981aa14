import { once } from "node:events";
import { createServer } from "node:http";

import { audit, button, expect, heading, test, told } from "./rig.mjs";

const secretOf = (page) => page.evaluate(() => localStorage.getItem("world-session"));
const bearing = (secret) => ({ headers: { authorization: `Bearer ${secret}` } });

test("a link works once, another can be printed, and signing out ends the session", async ({ rig, page, browser }) => {
  const server = await rig.serve();
  await page.goto(server.link);
  await expect(heading(page, "Nothing waits for you")).toBeVisible();
  expect(page.url()).toBe(`${server.url}/`);

  const later = await (await browser.newContext()).newPage();
  await later.goto(server.link);
  await expect(told(later)).toContainText("That link has been used");
  await expect(heading(later, "Sign in")).toBeVisible();
  await expect(later.locator("body")).not.toContainText("payments");
  await audit(later, "sign-in");
  server.output = "";
  await button(later, "Print a new link").click();
  await later.goto(await server.found(/http:\S+#sign-in=\w{64}/));
  await expect(heading(later, "Nothing waits for you")).toBeVisible();
  await later.close();

  const secret = await secretOf(page);
  expect((await fetch(`${server.url}/inbox`, bearing(secret))).status).toBe(200);
  await button(page, "Sign out").click();
  await expect(heading(page, "Sign in")).toBeVisible();
  expect((await fetch(`${server.url}/inbox`, bearing(secret))).status).toBe(401);
});

test("a service prints no link, and takes the owner's token and no other", async ({ rig, page }) => {
  const mint = (flags) => rig.asPerson(`world token mint ${flags}`).match(/world_\w+/)[0];
  const [agent, person, owner] = ["-w fix", "-w fix --person", "--owner --holder me"].map(mint);
  const server = await rig.serveUnattended();
  await page.goto(`${server.url}/workspaces`);
  await button(page, "Print a new link").click();
  await expect(told(page)).toContainText("no terminal");
  const refused = { [agent]: "takes the owner's token", world_0: "unknown", [person]: "takes the owner's token" };
  for (const [token, saying] of Object.entries(refused)) {
    await page.getByLabel("The owner's token").fill(token);
    await button(page, "Sign in").click();
    await expect(told(page)).toContainText(saying);
  }
  await page.getByLabel("The owner's token").fill(owner);
  await button(page, "Sign in").click();
  await expect(page.getByRole("link", { name: "fix" })).toBeVisible();

  rig.sh("world token revoke me");
  await expect(heading(page, "Sign in")).toBeVisible();
  const lines = server.output.trim().split("\n");
  expect(lines.filter((line) => !line.startsWith("{"))).toEqual([server.url]);
  for (const secret of [owner, await secretOf(page), "sign-in="]) expect(server.output).not.toContain(secret);
});

test("a session works at no other door, and ends with its server", async ({ rig, page }) => {
  const server = await rig.open(page, "/");
  const secret = await secretOf(page);
  expect((await fetch(`${server.url}/v1/head`, bearing(secret))).status).toBe(401);
  await server.stop();
  await expect(told(page)).toContainText("World does not answer");
  expect(rig.sh("world token list")).toMatch(/revoked .* browser/);
  await rig.serve(`--listen ${new URL(server.url).port}`);
  await expect(heading(page, "Sign in")).toBeVisible();
});

test("a sandbox that is allowed the port learns nothing and decides nothing", async ({ rig, page }) => {
  rig.work();
  rig.call("fix", "request_apply");
  const [{ id }] = JSON.parse(rig.sh("world inbox --json")).requests;
  const server = await rig.open(page, "/");
  const { port } = new URL(server.url);
  const tries = [
    "/inbox",
    "/inbox -H 'Authorization: Bearer none'",
    `/inbox/${id}/approve -d ''`,
    "/sign-in -d code=",
    "/sign-in/link -d ''",
  ].map((rest) => `curl -si --noproxy '*' http://127.0.0.1:${port}${rest}`);
  const seen = rig.sh(`world run -w other --allow-port ${port} -- sh -c "$1"`, tries.join("; "));
  expect(seen.match(/(?<=HTTP\/1.1 )\d+/g)).toEqual(["200", "401", "401", "403", "200"]);
  expect(seen).not.toMatch(/payments|coder|sign-in=\w{64}|^world-session:/m);
  expect(JSON.parse(rig.sh("world inbox --json")).requests).toHaveLength(1);
});

test("a page on another port of this host gets no secret, and can neither post nor frame", async ({ rig, page, context }) => {
  rig.work();
  rig.call("fix", "request_apply");
  const [{ id }] = JSON.parse(rig.sh("world inbox --json")).requests;
  const server = await rig.open(page, "/");
  const [approve, heard] = [`${server.url}/inbox/${id}/approve`, []];
  const neighbour = createServer((request, response) => {
    heard.push(JSON.stringify(request.headers));
    response.setHeader("content-type", "text/html");
    response.end(`<iframe src="${server.url}/"></iframe><form method="post" action="${approve}"><button>Go</button></form>`);
  });
  await once(neighbour.listen(0, "127.0.0.1"), "listening");
  const other = await context.newPage();
  await other.goto(`http://127.0.0.1:${neighbour.address().port}/`);
  expect(await other.evaluate(() => [document.cookie, localStorage.length])).toEqual(["", 0]);
  expect(other.frames()[1].url()).toMatch(/^chrome-error:/);
  const [answer] = await Promise.all([other.waitForResponse(approve), button(other, "Go").click()]);
  expect(answer.status()).toBe(403);
  neighbour.close();

  expect(heard.join()).not.toContain(await secretOf(page));
  expect(await context.cookies()).toEqual([]);
  expect(JSON.parse(rig.sh("world inbox --json")).requests).toHaveLength(1);
});

test("the policy lets no other script or style into a page", async ({ rig, page }) => {
  await rig.open(page, "/");
  await expect(heading(page, "Inbox")).toBeVisible();
  await expect(page.evaluate(() => (document.body.innerHTML = "<p>"))).rejects.toThrow(/TrustedHTML/);
  await expect(page.addStyleTag({ content: "p { display: none }" })).rejects.toThrow(/style-src/);
  await expect(page.addScriptTag({ content: "window.broken = 1" })).rejects.toThrow(/Trusted|script-src/);
  rig.faults.length = 0;
});
