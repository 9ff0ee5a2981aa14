import { HOSTILE, audit, expect, heading, test } from "./rig.mjs";

const POLICY = `targets:
  collectors:
    load: {run: echo ready; sleep 1, ready: ready}
  templates:
    default: {collectors: [load]}
`;

const WORKER = `import socket, time
own = socket.create_server(("127.0.0.1", 5432))
socket.socket().connect_ex(("127.0.0.1", 5432))
held = []
for step in range(4):
    held.append(bytearray(b"x") * (8 << 20))
    until = time.time() + 0.15 * step
    while time.time() < until:
        pass
    time.sleep(0.7)
print("ready")
time.sleep(600)
`;

test("a run is drawn live, with its gap and its incident, and ends in a bundle that verifies", async ({ rig, page }) => {
  rig.write("world.yaml", POLICY);
  rig.write("worker.py", WORKER);
  rig.asPerson("world trust");
  await rig.open(page, "/targets");
  await expect(heading(page, "There is no target")).toBeVisible();
  rig.sh("world target create lab --input worker.py");
  await page.getByRole("link", { name: "lab" }).click();
  await expect(heading(page, "Nothing has run in it")).toBeVisible();

  await rig.start("world", "target", "exec", "lab", "--", "python3", "-u", "worker.py").found(/ready/);
  await expect(page.getByRole("group", { name: "Processes now" })).toContainText("python3 -u worker.py");
  await expect(page.getByRole("group", { name: "Connections" })).toContainText("127.0.0.1:5432");
  await expect(page.getByRole("img", { name: /Memory over time, peak [3-9]\d/ }).locator("polyline")).toHaveCount(1);
  rig.run("world", "target", "exec", "lab", "--", "sh", "-c", "sleep 1; kill -SEGV $$", HOSTILE);
  await expect(page.getByRole("img", { name: "2 commands, 1 gap and 1 incident" })).toBeVisible();
  await expect(page.locator(".span.hatched")).toContainText("gap in load");
  await expect(page.locator(".incident title").first()).toContainText("workload");
  await expect(page.getByRole("group", { name: "Programs started" })).toContainText("<script>");
  await audit(page, "target");

  rig.sh("world target stop lab");
  await expect(page.getByRole("group", { name: "Coverage" })).toContainText("degraded");
  const [download] = await Promise.all([page.waitForEvent("download"), page.getByRole("link", { name: /^Bundle/ }).click()]);
  const bundle = `${rig.top}/run.bundle`;
  await download.saveAs(bundle);
  rig.sh(`world verify ${bundle}`);
  await audit(page, "target-sealed");
  await page.keyboard.press("3");
  await expect(page.getByRole("row", { name: /^lab/ })).toContainText(/stopped.*1 incident.*1 gap/);
  await audit(page, "targets");

  await page.keyboard.press("5");
  await page.getByLabel("Drop a bundle").setInputFiles(bundle);
  await expect(heading(page, "VERIFIED")).toBeVisible();
  await expect(page.getByRole("group", { name: "Records" })).toContainText("observations.jsonl");
});
