import { createRequire } from "node:module";

// The linter is installed with the other pinned tools, and not beside this file.
const { configs } = createRequire(new URL("target/tools/node/", import.meta.url))("@eslint/js");

export default [
  { ignores: ["target/", "fuzz/"] },
  configs.recommended,
  { languageOptions: { globals: { console: "readonly", process: "readonly", URL: "readonly" } } },
];
