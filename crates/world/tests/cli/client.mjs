// Passes a test's requests, one JSON line each, through the official TypeScript MCP client.
// The arguments are the folder with its node_modules, the protocol revision, and the server's command line.
import { createRequire } from "node:module";
import { createInterface } from "node:readline";

const [modules, revision, command, ...args] = process.argv.slice(2);
const require = createRequire(`${modules}/`);
const { Client } = require("@modelcontextprotocol/client");
const { StdioClientTransport } = require("@modelcontextprotocol/client/stdio");

const options = revision === "2026-07-28" ? { versionNegotiation: { mode: "auto" } } : { supportedProtocolVersions: [revision] };
const client = new Client({ name: "test", version: "1" }, options);
await client.connect(new StdioClientTransport({ command, args, env: process.env }));
console.log(client.getNegotiatedProtocolVersion());
const methods = {
  "prompts/get": (params) => client.getPrompt(params),
  "prompts/list": () => client.listPrompts(),
  "tools/call": (params) => client.callTool(params),
  "tools/list": () => client.listTools(),
};
for await (const line of createInterface({ input: process.stdin })) {
  const { id, method, params } = JSON.parse(line);
  const result = await methods[method](params);
  console.log(JSON.stringify({ id, result }));
}
await client.close();
