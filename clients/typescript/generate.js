// Writes src/schema.ts from a running server's OpenAPI document: node generate.js [URL] [FILE]
import { writeFile } from "node:fs/promises";
import openapiTS, { astToString } from "openapi-typescript";

const USED = ["Accepted", "ErrorBody", "RunEvent", "Run", "Session", "SessionDetail", "Wait"];
const [url = "http://127.0.0.1:4242", file = new URL("src/schema.ts", import.meta.url)] =
  process.argv.slice(2);

const { openapi, info, components } = await (await fetch(`${url}/openapi.json`)).json();
const names = new Set(USED);
for (const name of names) {
  const text = JSON.stringify(components.schemas[name]);
  for (const [, other] of text.matchAll(/"#\/components\/schemas\/([^"]+)"/g)) names.add(other);
}
const schemas = Object.fromEntries([...names].sort().map((name) => [name, components.schemas[name]]));
const types = astToString(await openapiTS({ openapi, info, components: { schemas } }));
await writeFile(file, `// Written by \`npm run generate\`. Do not edit it.\n${types}`);
