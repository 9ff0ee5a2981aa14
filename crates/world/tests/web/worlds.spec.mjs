import { HOSTILE, HOSTILE_SHOWN, audit, expect, heading, test } from "./rig.mjs";

const late = (page) => page.locator(".world").nth(1);

/** The payout example's hold flips its decision at 34.082365936 s, and not a nanosecond sooner. */
async function slideAcrossTheThreshold(page) {
  const [slider, delay] = [page.getByRole("slider").first(), page.locator("output span:visible").first()];
  const outcome = late(page).locator(".outcome:visible");
  await expect(page.locator(".world").first().locator(".outcome")).toHaveText("payer chooses block, as the truth does");
  await expect(page.locator(".world").first().locator(".lane-name")).toContainText(["truth", "payouts"]);
  await expect(delay).toHaveText("34.082365936 s");
  await expect(outcome).toHaveText("payer chooses pay, but the truth gives block");
  await expect(late(page).locator(".decision.bad:visible")).toHaveCount(1);

  await slider.press("ArrowLeft");
  await expect(delay).toHaveText("34.082365935 s");
  await expect(outcome).toHaveText("payer chooses block, as the truth does");
  await expect(late(page).locator(".decision.bad:visible")).toHaveCount(0);
  const arrival = () => late(page).locator(".faulted:visible circle").getAttribute("cx").then(parseFloat);
  const before = await arrival();
  await slider.press("End");
  expect(await arrival()).toBeGreaterThan(before + 20);
  await expect(slider).toHaveAttribute("aria-valuetext", /^68.164731872 s: payer chooses pay/);
  await slider.fill("14");
}

test("a scenario's worlds, margins and transfers are shown, and follow its file", async ({ rig, page }) => {
  for (const name of ["payout", "revoked-permission", "opa"]) rig.example(name);
  await rig.open(page, "/worlds");
  await expect(page.getByRole("cell")).toHaveCount(5);
  await audit(page, "scenarios");
  await page.getByRole("link", { name: "payout/scenario.yaml" }).click();
  await expect(page.getByText("payout has 1 finding, from an exhaustive search of 39 worlds")).toBeVisible();
  await slideAcrossTheThreshold(page);
  await expect(page.getByRole("row", { name: "revoked-permission" }).locator(".badge")).toHaveText("reproduced");
  await expect(page.getByRole("row", { name: "repaired.yaml" }).locator(".badge")).toHaveText("not reproduced");
  await expect(page.getByRole("row", { name: "opa/versioned" }).locator(".badge")).toHaveText("unknown");
  await audit(page, "worlds");

  await page.locator(".margins a", { hasText: "release-1" }).click();
  await expect(page.locator("output span:visible")).toHaveText("348.569436023 s");
  await expect(late(page).locator(".outcome:visible")).toContainText("chooses block, harmlessly");

  const { origin } = new URL(page.url());
  await page.goto(`${origin}/worlds?file=scenarios/opa/scenario.yaml`);
  await expect(page.getByText("A page never starts this scenario's program")).toBeVisible();
  await page.goto(`${origin}/worlds?file=scenarios/payout/repaired.yaml`);
  await expect(page.locator(".title .badge")).toHaveText("PROVED_WITHIN_MODEL");
  rig.sh("sed -i 's/role: payouts/role: payout/' scenarios/payout/repaired.yaml");
  await page.reload();
  await expect(page.locator("main .notice")).toContainText(/repaired.yaml:\d+: .*did you mean `payouts`/);
  await page.goto(`${origin}/worlds?file=../../../etc/passwd`);
  await expect(heading(page, "Not found")).toBeVisible();
});

test("explore --html writes the same as one file, which loads nothing", async ({ rig, page }) => {
  for (const name of ["payout", "revoked-permission"]) rig.example(name);
  const others = ["scenarios/payout/repaired.yaml", "scenarios/revoked-permission/scenario.yaml"];
  expect(rig.run("world", "explore", "scenarios/payout/scenario.yaml", "--html", "report.html", "--transfer", ...others).status).toBe(1);
  const loaded = [];
  page.on("request", (request) => loaded.push(request.url()));
  await page.goto(`file://${rig.project}/report.html`);
  await slideAcrossTheThreshold(page);
  await expect(page.locator("#transfers .badge")).toHaveText(["not reproduced", "reproduced"]);
  await page.locator(".margins a", { hasText: "release-1" }).click();
  await expect(heading(page, "if release-1 reaches payouts")).toBeInViewport();
  await audit(page, "worlds-file");
  expect(loaded).toEqual([`file://${rig.project}/report.html`]);
});

test("every kind of fault is drawn, and a scenario's names stay text", async ({ rig, page }) => {
  rig.example("failover");
  expect(rig.run("world", "explore", "scenarios/failover/scenario.yaml", "--faults", "all", "--html", "all.html").status).toBe(1);
  await page.goto(`file://${rig.project}/all.html`);
  await expect(page.locator(".case")).not.toHaveCount(0);
  for (const shown of await page.locator(".case").all()) {
    expect(await shown.locator(".world").last().locator(".faulted").count()).toBeGreaterThan(0);
  }
  await audit(page, "worlds-faults");

  const rule = { id: "entry", at: "30s", when: "exists(kind='revoked')", then: HOSTILE, otherwise: "open" };
  const scenario = {
    id: "door",
    clock: { horizon: "1m" },
    roles: [{ id: "lock", delivery: { latency: "1s" } }],
    actors: [{ id: "controller", role: "lock", rules: [rule] }],
    events: [{ at: "20s", source: HOSTILE, kind: "revoked" }],
  };
  rig.write("<b>.json", JSON.stringify(scenario));
  const { status, stderr } = rig.run("world", "explore", "<b>.json", "--html", "names.html");
  expect(status, stderr).toBe(1);
  await page.goto(`file://${rig.project}/names.html`);
  await expect(page.locator(".event title").first()).toContainText(HOSTILE_SHOWN);
  await expect(page.locator(".title")).toContainText("<b>.json");
  await expect(page.locator("main :is(img, script, b)")).toHaveCount(0);
});
