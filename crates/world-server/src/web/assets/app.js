// Fetches the pages that the server renders, with the session's secret in a header, and shows them.

const SESSION = "world-session";
const POLL_MS = 1000;
const $ = (selector, within = document) => within.querySelector(selector);
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
// The one way in which text becomes markup. Only this server's answers go through it.
const policy = globalThis.trustedTypes?.createPolicy("page", { createHTML: (text) => text });
// Rises with each page, so that a late answer for an earlier one is dropped.
let visit = 0;
let shown = "";
// The files of one request that are ticked, on whichever of its pages.
let ticked = { form: "", paths: new Set() };

function request(address, { headers, ...options } = {}) {
  if (new URL(address, location.href).origin !== location.origin) throw new Error("That address is not this server's.");
  const authorization = `Bearer ${localStorage.getItem(SESSION) ?? "none"}`;
  return fetch(address, { ...options, redirect: "error", headers: { ...headers, authorization } });
}

async function ask(address, options) {
  const response = await request(address, options);
  const text = await response.text();
  if (!response.headers.get("content-type")?.startsWith("text/html")) throw new Error(text || response.statusText);
  return { response, page: new DOMParser().parseFromString(policy?.createHTML(text) ?? text, "text/html") };
}

function tell(...nodes) {
  $("#notices").replaceChildren(...nodes);
}

function complain(error, id = "") {
  const textContent = error instanceof TypeError ? "World does not answer. Is world serve still running?" : error.message;
  tell(Object.assign(document.createElement("div"), { id, className: "notice bad", textContent }));
}

const here = () => location.pathname + location.search;

async function load({ isNew = true } = {}) {
  const own = ++visit;
  const { response, page } = await ask(location.origin + here());
  if (own !== visit) return;
  const isFirst = shown === "";
  shown = here();
  document.title = page.title;
  document.body.classList.toggle("signed-out", response.status === 401);
  $("main").replaceWith($("main", page));
  for (const part of all("header [data-live]")) swap(part, page.getElementById(part.id));
  const section = { "": "inbox", compare: "workspaces" }[location.pathname.split("/")[1]] ?? location.pathname.split("/")[1];
  for (const link of all("header nav a")) link.ariaCurrent = link.pathname === `/${section}` ? "page" : null;
  showTicks();
  if (!isNew) return;
  scrollTo(0, history.state?.top ?? 0);
  if (!isFirst) $("main").focus({ preventScroll: true });
}

// Once files are ticked, the button that approves all of them is out of the way.
function showTicks() {
  const form = $("#narrower");
  if (form?.action !== ticked.form) ticked = { form: form?.action, paths: new Set() };
  if (!form) return;
  for (const box of all("[name=only]")) box.checked = ticked.paths.has(box.value);
  $("#whole").disabled = ticked.paths.size > 0;
  if (ticked.paths.size > 0) form.closest("details").open = true;
}

function go(address) {
  history.replaceState({ top: scrollY }, "");
  if (address !== here()) history.pushState(null, "", address);
  tell();
  return load();
}

// Keeps the reader's place: a selection holds the update back, and the focus is carried over.
function swap(part, fresh) {
  if (!fresh || part.isEqualNode(fresh)) return;
  if (!getSelection().isCollapsed && part.contains(getSelection().anchorNode)) return;
  const key = (it) => it.getAttribute("href") ?? it.ariaLabel;
  const focused = part.contains(document.activeElement) && key(document.activeElement);
  const scrolled = all(".scroll", part).map((it) => it.scrollLeft);
  part.replaceChildren(...fresh.childNodes);
  all(".scroll", part).forEach((it, index) => (it.scrollLeft = scrolled[index] ?? 0));
  if (focused) all("a, .scroll", part).find((it) => key(it) === focused)?.focus({ preventScroll: true });
}

async function poll() {
  if (document.hidden || $("#pause")?.checked !== false || document.body.classList.contains("signed-out")) return;
  const [own, main] = [visit, $("main")];
  const { response, page } = await ask(main.dataset.poll ?? "/live", { headers: { "world-poll": "1" } });
  if (own !== visit || main !== $("main") || $("[aria-busy]") || [429, 503].includes(response.status)) return;
  $("#lost")?.remove();
  const parts = all(main.dataset.poll ? "[data-live]" : "header [data-live]");
  if (response.status >= 500) throw new Error($("#answer", page).textContent);
  if (!response.ok || parts.some((part) => !page.getElementById(part.id))) return load({ isNew: false });
  for (const part of parts) swap(part, page.getElementById(part.id));
  if (!$("main", page).dataset.poll) delete main.dataset.poll;
}

async function send(address, body) {
  const { response, page } = await ask(address, { method: "POST", body });
  if (response.headers.has(SESSION)) localStorage.setItem(SESSION, response.headers.get(SESSION));
  const answer = $("#answer", page);
  if (!answer) return load();
  if (answer.dataset.next !== undefined) await go(answer.dataset.next || here());
  tell(...answer.childNodes);
}

async function upload(form) {
  const [file] = form.elements.bundle.files;
  if (!file) return;
  const query = new URLSearchParams({ commit: form.elements.commit?.value ?? "" });
  $("#verdict").replaceChildren();
  tell();
  const { bytesMax } = form.elements.bundle.dataset;
  if (file.size > bytesMax) throw new Error(`A bundle takes at most ${bytesMax / 2 ** 20} MiB here.`);
  const { page } = await ask(`${form.getAttribute("action")}?${query}`, { method: "POST", body: file });
  if (!$("#answer", page)) return load();
  $("#verdict").replaceChildren(...$("#answer", page).childNodes);
}

async function submit(form) {
  if (form.ariaBusy) return;
  const [address, fields] = [form.getAttribute("action"), new URLSearchParams(new FormData(form))];
  if (form.id === "narrower") {
    fields.delete("only");
    for (const path of ticked.paths) fields.append("only", path);
  }
  form.ariaBusy = "true";
  try {
    if (form.id === "drop") await upload(form);
    else if (form.method === "post") await send(address, fields);
    else await go(`${address}?${fields}`);
  } finally {
    form.ariaBusy = null;
  }
}

async function download(link) {
  const response = await request(link.href);
  if (!response.ok) throw new Error(`The bundle could not be read (${response.status}).`);
  const href = URL.createObjectURL(await response.blob());
  Object.assign(document.createElement("a"), { href, download: link.download }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

async function toggleWhy(link) {
  const row = link.closest(".split") ?? link.closest(".line");
  const wasOpen = link.ariaExpanded === "true";
  closeWhy();
  if (wasOpen) return;
  const { page } = await ask(link.href);
  const account = $("#account", page) ?? $("#answer", page);
  if (!account) return load();
  closeWhy();
  account.className = "inline-why";
  link.ariaExpanded = "true";
  row.after(account);
  account.scrollIntoView({ block: "nearest" });
}

function closeWhy() {
  $(".inline-why")?.remove();
  $(".line a[aria-expanded]")?.removeAttribute("aria-expanded");
}

function step(by) {
  const rows = all("main [data-row]");
  const at = rows.indexOf(document.activeElement);
  const current = at >= 0 ? at + by : rows.findIndex((row) => row.getBoundingClientRect().top > 0);
  rows[current]?.focus();
}

async function signIn() {
  const code = location.hash.match(/^#sign-in=(\w+)$/)?.[1];
  if (!code) return;
  history.replaceState(null, "", here());
  await send("/sign-in", new URLSearchParams({ code }));
}

function on(type, handle, target = document) {
  target.addEventListener(type, async (event) => {
    try {
      await handle(event);
    } catch (error) {
      complain(error);
    }
  });
}

on("click", (event) => {
  const link = event.target.closest("a[href]");
  const isPlain = !(event.ctrlKey || event.metaKey || event.shiftKey || event.altKey);
  if (event.target.closest("#notices") && getSelection().isCollapsed) tell();
  if (!isPlain || link?.hash) return;
  const line = event.target.closest(".line");
  if (link) event.preventDefault();
  if (line && (link ? "row" in link.dataset : getSelection().isCollapsed)) return toggleWhy($("a", line));
  if (link) return link.download ? download(link) : go(link.pathname + link.search);
});

on("submit", (event) => {
  event.preventDefault();
  return submit(event.target);
});

on("change", ({ target }) => {
  if (target.name === "bundle") return submit(target.form);
  if (target.name !== "only") return;
  ticked.paths[target.checked ? "add" : "delete"](target.value);
  tell();
  showTicks();
});

on("dragover", (event) => $("#drop") && event.preventDefault());

on("drop", (event) => {
  if (!$("#drop") || !event.dataTransfer.files.length) return;
  event.preventDefault();
  $("#drop").elements.bundle.files = event.dataTransfer.files;
  return submit($("#drop"));
});

on("keydown", (event) => {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey || target.matches("input:not([type=checkbox]), select")) {
    return key === "Escape" && target.blur();
  }
  const arrows = target.matches(".line a") ? { ArrowDown: () => step(1), ArrowUp: () => step(-1) } : {};
  const sections = Object.fromEntries(all("header nav a").map((link, index) => [index + 1, () => go(link.pathname)]));
  const keys = { j: () => step(1), k: () => step(-1), "/": () => $("#ask")?.focus(), Escape: () => [closeWhy(), tell()] };
  const action = { ...arrows, ...sections, ...keys }[key];
  if (!action) return;
  event.preventDefault();
  return action();
});

on("popstate", () => here() !== shown && load(), window);
on("hashchange", signIn, window);

history.scrollRestoration = "manual";
await signIn().catch(complain);
if (!shown) await load().catch(complain);
(function keepPolling() {
  setTimeout(() => poll().catch((error) => complain(error, "lost")).then(keepPolling), POLL_MS);
})();
