import { HOSTILE, HOSTILE_SHOWN, audit, button, expect, heading, test, told } from "./rig.mjs";

const TEST = `from decimal import Decimal

from src.pay import to_cents


def test_a_tie_goes_to_the_even_cent():
    assert to_cents(Decimal("2.345")) == Decimal("2.34")
`;

test("an empty inbox tells of health, and a request that comes is read and approved", async ({ rig, page }) => {
  rig.work();
  rig.call("fix", "write", { path: "tests/test_pay.py", content: TEST });
  await rig.open(page, "/");
  await expect(page.getByText("World was last seen healthy just now")).toBeVisible();
  await audit(page, "inbox-empty");

  rig.call("fix", "request_apply", { summary: "Ties now round to the even cent, as docs/rounding.md asks." });
  await expect(heading(page, "coder asks to apply")).toBeVisible();
  rig.call("deps", "request_grant", { grant: "Net.Connect=pypi:5", reason: "To fetch pytest" });
  await expect(page.getByRole("link", { name: "Inbox 2 waiting" })).toBeVisible();
  await expect(page.locator("article .facts")).toContainText(
    /change the project's real files, once.*world undo takes it back.*TESTED.*python3 -B src\/pay.py passed.*CLAIMED.*Ties now/,
  );
  await expect(page.locator(".added mark").first()).toHaveText("EVEN");
  await page.getByText("rounding=ROUND_HALF_EVEN").click();
  await expect(page.locator(".inline-why")).toContainText(/Round ties as the bank does.*docs\/rounding.md.*edit by coder.*digests recomputed/s);
  await page.mouse.move(0, 0);
  await audit(page, "inbox");

  await button(page, "Approve").click();
  await expect(told(page)).toContainText("applied 2 changes from fix");
  expect(rig.read("src/pay.py")).toContain("ROUND_HALF_EVEN");
  await expect(button(page, "Approve")).toHaveCount(0);
  await audit(page, "inbox-decided");
  await page.getByRole("link", { name: "Next request" }).click();
  await expect(heading(page, "coder asks for Net.Connect=pypi:5")).toBeVisible();
});

test("narrower takes only the ticked files, whatever their names, and never all by mistake", async ({ rig, page }) => {
  rig.work();
  rig.sh(`world run -w fix -- sh -c 'echo 1 > "$(printf "odd \\377+%%41&")"; mkdir -p .github/workflows; echo "on: push" > .github/workflows/ci.yml'`);
  rig.call("fix", "request_apply");
  await rig.open(page, "/inbox");
  await expect(page.getByText("Look closely at .github/workflows/ci.yml")).toBeVisible();
  await page.getByText("Approve narrower…").click();
  await button(page, "Approve only this").click();
  await expect(told(page)).toContainText("Nothing was approved");

  await page.getByLabel("Approve src/pay.py").check();
  await page.getByLabel("Approve odd").check();
  await expect(button(page, "Approve")).toBeDisabled();
  await audit(page, "inbox-narrower");
  await button(page, "Approve only this").click();
  await expect(told(page)).toContainText("applied 2 changes");
  expect(rig.sh("cat odd*; ls -A | wc -l")).toBe("1\n3");
});

test("ticks outlast turning the page and filtering", async ({ rig, page }) => {
  rig.sh("world run -w fix -- sh -c 'for n in $(seq 100 169); do echo $n > f$n; done'");
  rig.call("fix", "request_apply");
  await rig.open(page, "/inbox");
  await page.getByLabel("Approve f100").check();
  await page.getByRole("link", { name: "Next files" }).click();
  await page.getByLabel("Approve f169").check();
  await page.getByLabel("Filter by path").fill("f10");
  await page.keyboard.press("Enter");
  await expect(page.getByLabel("Approve f100")).toBeChecked();
  await expect(button(page, "Approve")).toBeDisabled();
  await button(page, "Approve only this").click();
  await expect(told(page)).toContainText("applied 2 changes");
  expect(rig.sh("echo f1*")).toBe("f100 f169");
});

test("a grant is narrowed, but not widened", async ({ rig, page }) => {
  rig.call("fix", "request_grant", { grant: "Net.Connect=pypi:5" });
  await rig.open(page, "/inbox");
  await page.getByText("Approve narrower…").click();
  await page.getByLabel("For how long").fill("1h");
  await page.getByLabel("A grant within").fill("Net.Connect=pypi:50");
  await button(page, "Approve only this").click();
  await expect(told(page)).toContainText("is not within Net.Connect=pypi:5");
  await page.getByLabel("A grant within").fill("Net.Connect=pypi:2");
  await page.keyboard.press("Enter");
  await expect(told(page)).toContainText("granted Net.Connect=pypi:2");
  expect(rig.sh("world grant fix")).toContain("Net.Connect=pypi:2, until");
});

test("a denial's reason reaches the agent, whose own words stay text", async ({ rig, page }) => {
  rig.call("fix", "write", { path: "<b>\u202e.html", content: `${HOSTILE}\n` });
  rig.call("fix", "request_apply", { summary: HOSTILE });
  await rig.open(page, "/inbox");
  await expect(page.locator(".evidence q")).toHaveText(HOSTILE_SHOWN);
  await expect(page.locator(".line code")).toHaveText(HOSTILE_SHOWN);
  await expect(page.locator(".file h3")).toHaveText("<b>\\u{202e}.html");
  await page.locator(".line").click();
  await expect(page.locator(".inline-why")).toContainText("write by coder");
  await expect(page.locator("main :is(img, script, b)")).toHaveCount(0);

  await page.getByText("Deny…").click();
  await page.getByLabel("What the agent is told").fill("Leave <html> & co. alone");
  await button(page, "Deny").click();
  await expect(page.locator("#standing")).toHaveText("denied");
  expect(rig.call("fix", "request_apply", { summary: HOSTILE }).refused).toContain("a person denied it: Leave <html> & co. alone");
});

test("a request whose files have changed is void, and a held call shows its plan", async ({ rig, page }) => {
  rig.work();
  rig.call("fix", "request_apply");
  rig.sh("world goal set careful 'Tidy up' --ask Workspace.Exec");
  rig.call("careful", "exec", { command: "rm -r docs" });
  await rig.open(page, "/inbox");
  await expect(heading(page, "coder asks to apply")).toBeVisible();
  rig.call("fix", "write", { path: "slipped-in", content: "unseen" });
  await button(page, "Approve").click();
  await expect(told(page).locator(".bad")).toContainText("is void");
  expect(rig.read("src/pay.py")).toContain("ROUND_HALF_UP");

  await page.getByRole("link", { name: "Next request" }).click();
  await expect(page.locator("pre")).toContainText("rm -r docs");
  await button(page, "Approve").click();
  await expect(told(page)).toContainText("the agent's next try will carry it out");
  expect(rig.call("careful", "exec", { command: "rm -r docs" }).ok).toBe(true);
});
