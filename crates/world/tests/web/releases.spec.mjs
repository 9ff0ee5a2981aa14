import fs from "node:fs";

import { HOSTILE, audit, button, expect, heading, test } from "./rig.mjs";

/** Commits the project, and seals its evidence. */
function attest(rig, scenario) {
  rig.example("payout");
  const policy = `${rig.top}/policy.yaml`;
  fs.writeFileSync(policy, `release:\n  tests: {unit: python3 -B src/pay.py}\n  scenarios: [scenarios/payout/${scenario}]\n`);
  rig.sh("git init -q; git add -A; git -c user.name=Test -c user.email=test@example.com commit -qm Pay; world gate keygen $TOP/key $TOP/key.pub");
  const bundle = `${rig.top}/release.bundle`;
  rig.run("world", "gate", "attest", "--commit", "HEAD", "--policy", policy, "--key", `${rig.top}/key`, "--out", bundle);
  return { bytes: fs.readFileSync(bundle), key: `${rig.top}/key.pub`, policy, commit: rig.sh("git rev-parse HEAD") };
}

async function drop(page, bytes) {
  const dataTransfer = await page.evaluateHandle((bytes) => {
    const transfer = new DataTransfer();
    transfer.items.add(new File([Uint8Array.from(atob(bytes), (it) => it.charCodeAt(0))], "release.bundle"));
    return transfer;
  }, bytes.toString("base64"));
  await expect(page.locator("#drop:not([aria-busy])")).toBeVisible();
  await page.dispatchEvent("#drop", "drop", { dataTransfer });
}

test("the verifier serves this page alone, and names the damaged record", async ({ rig, page }) => {
  const { bytes, key, policy, commit } = attest(rig, "repaired.yaml");
  const { url } = await rig.serveUnattended("--verifier", "--key", key, "--policy", policy);
  for (const path of ["/inbox", "/workspaces", "/sign-in"]) expect((await fetch(url + path)).status).toBe(404);
  await page.goto(url);
  await drop(page, bytes);
  await expect(page.locator(".verdict")).toHaveText(`AUTHORIZEDFor commit ${commit}`);
  await expect(page.locator(".claim", { hasText: "tests:unit" }).locator(".badge")).toHaveText("ATTESTED");
  await page.locator(".claim summary", { hasText: "scenario:" }).getByText("PROVED_WITHIN_MODEL").click();
  await expect(page.locator(".claim[open]")).toContainText("Assumes");
  await audit(page, "verifier");

  await page.getByLabel("The commit that").fill("0".repeat(40));
  await button(page, "Check").click();
  await expect(page.locator(".verdict")).toContainText(/DENIED.*wrong commit/);
  await page.getByLabel("The commit that").clear();

  const edited = Buffer.from(bytes);
  edited.write("tests:unix", edited.indexOf('"name":"tests:unit"') + '"name":"'.length);
  await drop(page, edited);
  await expect(page.locator(".verdict")).toContainText(/DENIED.*record claims\/\S*tests.unit\S* is damaged/);
  await expect(page.locator(".claim")).toHaveCount(0);
  await audit(page, "verifier-damaged");
  await drop(page, Buffer.from(HOSTILE));
  await expect(page.locator(".verdict")).toContainText(/DENIED.*malformed/);
});

test("a project's page denies a failed claim, and authorizes nothing without a key and a policy", async ({ rig, page }) => {
  const { bytes, key, policy } = attest(rig, "scenario.yaml");
  for (const [flags, saying] of [
    ["", /DENIED.*unknown signer/],
    [`--key ${key}`, /SIGNED, BUT NOT JUDGED/],
    [`--key ${key} --policy ${policy}`, /DENIED.*failed/],
  ]) {
    await rig.open(page, "/releases", flags);
    await expect(heading(page, "Kinds of claim")).toBeVisible();
    await drop(page, bytes);
    await expect(page.locator(".verdict")).toContainText(saying);
  }
  await expect(page.locator(".claim").first()).toContainText("FAILED");
  await audit(page, "releases");
});
