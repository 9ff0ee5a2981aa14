import { createRequire } from "node:module";

// The linter is installed with the other pinned tools, and not beside this file.
const { configs } = createRequire(new URL("target/tools/node/", import.meta.url))("@eslint/js");

const globals = (names) => ({ globals: Object.fromEntries(names.split(" ").map((name) => [name, "readonly"])) });
const BROWSER =
  "atob DataTransfer document DOMParser fetch File FormData getSelection history localStorage location " +
  "MutationObserver performance requestAnimationFrame scrollTo scrollY setTimeout URLSearchParams window";

export default [
  { ignores: ["target/", "fuzz/"] },
  configs.recommended,
  { languageOptions: globals("Buffer console process URL") },
  { files: ["**/web/**", "**/web.mjs"], languageOptions: globals(BROWSER) },
];
