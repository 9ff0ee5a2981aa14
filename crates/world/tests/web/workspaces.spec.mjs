import { HOSTILE, HOSTILE_SHOWN, audit, button, expect, heading, test, told } from "./rig.mjs";

test("calls stream in, and apply takes only the diff that was shown; then undo and discard", async ({ rig, page }) => {
  rig.work();
  await rig.open(page, "/workspaces/fix");
  await expect(page.locator("#holdings")).toContainText(/Round ties as the bank does.*not passed.*Workspace.Exec=worktree20 left/);
  rig.call("fix", "exec", { command: "echo 'Ties go to the even cent.' > CHANGES" });
  rig.call("fix", "read", { path: "/etc/passwd" });
  await expect(page.locator("#calls")).toContainText("coder exec echo 'Ties go");
  await expect(page.locator("#calls li.bad")).toContainText("read /etc/passwd");
  await expect(page.locator("#holdings")).toContainText("19 left");
  await expect(heading(page, "1 changed file")).toBeVisible();
  await audit(page, "workspace");

  await button(page, "Apply").click();
  await expect(told(page)).toContainText("no longer those shown");
  expect(rig.read("src/pay.py")).toContain("ROUND_HALF_UP");
  await page.getByRole("link", { name: "Show the new diff" }).click();
  await expect(heading(page, "2 changed files")).toBeVisible();
  await button(page, "Apply").click();
  await expect(told(page)).toContainText("applied 2 changes from fix");
  expect(rig.read("src/pay.py")).toContain("ROUND_HALF_EVEN");

  await button(page, "Undo the apply of fix").click();
  await expect(heading(page, "2 changed files")).toBeVisible();
  expect(rig.read("src/pay.py")).toContain("ROUND_HALF_UP");
  await button(page, "Discard").click();
  await expect(heading(page, "There is no workspace")).toBeVisible();

  rig.sh("world run -w later -- touch note; world apply later");
  await button(page, "Undo the discard of fix").click();
  await expect(told(page)).toContainText("no longer the latest");
  expect(rig.read("note")).toBe("");
});

test("the keyboard alone reaches a line's why, and the entries behind it", async ({ rig, page }) => {
  rig.work();
  rig.sh("world apply fix");
  rig.sh(`world run -w shell -- sh -c 'sed -i 8d src/pay.py; printf "%s\\n" "$0"' "$1"`, HOSTILE);
  await rig.open(page, "/");
  await expect(heading(page, "Inbox")).toBeVisible();
  await page.keyboard.press("2");
  await expect(heading(page, "Workspaces")).toBeVisible();
  for (const key of ["j", "Enter"]) await page.keyboard.press(key);
  await expect(heading(page, "shell")).toBeVisible();
  for (const key of ["j", "Enter"]) await page.keyboard.press(key);
  await expect(page.locator(".inline-why")).toContainText("written or changed outside World");
  for (const key of ["ArrowDown", "j", "j", "Enter"]) await page.keyboard.press(key);
  await expect(page.locator(".removed + .inline-why")).toContainText(/edit by coder.*applied/s);
  await page.keyboard.press("Escape");
  await expect(page.locator(".inline-why")).toHaveCount(0);

  await page.locator("#calls").getByRole("link", { name: "run.finished" }).click();
  await expect(page.locator("pre")).toHaveText(HOSTILE_SHOWN);
  await audit(page, "entry");
  await page.keyboard.press("/");
  await page.keyboard.type("src/pay.py:8\n");
  await expect(heading(page, "src/pay.py:8")).toBeVisible();
  await audit(page, "why");
  await page.locator("li", { hasText: "had read" }).getByRole("link").last().click();
  await expect(page.locator("#account")).toContainText("read by coder");
  await page.goBack();
  await expect(heading(page, "src/pay.py:8")).toBeVisible();
});

test("forks stand side by side", async ({ rig, page }) => {
  rig.work();
  rig.sh("world goal check fix; world fork fix truncate");
  rig.call("truncate", "exec", { command: "sed -i s/ROUND_HALF_EVEN/ROUND_DOWN/ src/pay.py; echo 'Cut, never round.' >> docs/rounding.md" });
  await rig.open(page, "/workspaces");
  await expect(page.getByRole("row")).toHaveCount(3);
  await audit(page, "workspaces");
  await button(page, "Compare").click();
  await expect(heading(page, "fix beside truncate")).toBeVisible();
  await expect(page.locator(".pair .badge")).toHaveText(["passed", "not passed"]);
  const row = page.locator(".split", { hasText: "quantize" });
  await expect(row.locator("mark")).toHaveText(["HALF_EVEN", "DOWN"]);
  await row.locator(".added").click();
  await expect(page.locator(".inline-why")).toContainText("sed -i");
  await audit(page, "compare");
});

test("all of a large diff can be reached, and a conflict or a bad address is explained", async ({ rig, page }) => {
  const script = "mkdir many; for n in $(seq 101 160); do echo $n > many/$n; done; seq 2000 > zlong; printf '%02000dEND\\n' 0 > zwide; printf '\\0' > zero";
  rig.sh('world run -w big -- sh -c "$1"', script);
  const { url } = await rig.open(page, "/workspaces/big");
  await expect(page.getByText("showing 1–50 of 63")).toBeVisible();
  await page.getByRole("link", { name: "Next files (13 left)" }).click();
  await expect(page.locator(".file", { hasText: "zero" })).toContainText("binary");
  await page.locator(".file", { hasText: "zwide" }).getByRole("link", { name: / more$/ }).click();
  // As a list, it waits out the page before, which has many lines.
  await expect(page.locator(".line code")).toHaveText([`${"0".repeat(2000)}END`]);
  await page.getByRole("link", { name: "All 63 changed files" }).click();
  await page.getByLabel("Filter by path").fill("zlong");
  await page.keyboard.press("Enter");
  await page.getByRole("link", { name: "1700 more lines" }).click();
  await page.getByRole("link", { name: "200 more lines" }).click();
  await expect(page.locator(".line code").last()).toHaveText("2000");

  rig.write("zwide", "the host's own\n");
  await button(page, "Apply").click();
  await expect(told(page)).toContainText("1 path is in conflict, so nothing was changed: zwide");
  for (const [address, saying] of [
    ["/workspaces/big?from=-1", "will not do for `from`"],
    ["/why?target=src/pay.py:99", "there is no line 99"],
    ["/targets/none", "there is no target"],
    ["/workspaces/%3Cb%3E", "no open workspace named `<b>`"],
  ]) {
    await page.goto(url + address);
    await expect(page.locator("#answer")).toContainText(saying);
  }
  await audit(page, "not-found");
});

test("apply brings only the commits that were shown", async ({ rig, page }) => {
  const commit = "git -c user.name=Test -c user.email=test@example.test commit -q --allow-empty -m";
  rig.sh(`git init -q; ${commit} first; world run -w fix -- touch new`);
  await rig.open(page, "/workspaces/fix");
  rig.sh(`world run -w fix -- ${commit} unseen`);
  await button(page, "Apply").click();
  await expect(told(page)).toContainText("no longer those shown");
  await page.reload();
  await button(page, "Apply").click();
  await expect(told(page)).toContainText("world/fix holds 1 commit");
});
