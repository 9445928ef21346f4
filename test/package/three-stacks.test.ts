// The example, in TypeScript, with the package installed from a git URL. The workers are simulated.
import { cpSync, readFileSync, writeFileSync } from "node:fs";
import path from "node:path";
import { afterAll, beforeAll, expect, it } from "vitest";
import { eventually, getOne, start } from "../support/cluster.ts";
import { repositoryRoot } from "../support/repository.ts";
import { ask, resolveUrl } from "../support/servers.ts";
import { heldBy } from "../support/simulated.ts";
import { createStack } from "../support/stack.ts";
import { projectWith } from "./projects.ts";

const wrong = `
import { DynamoModel } from "pulumi-dynamo";
new DynamoModel("a", { baseModelName: "b", modelType: "qlora" });
new DynamoModel("b", { baseModelName: "b", transform: { Deployment: () => undefined } });
`;
const cwd = projectWith("git", { "wrong.ts": wrong });
const names = ["platform", "product", "app"];
const [v1, v2] = ["s3://adapters/sql/v1", "s3://adapters/sql/v2"];

let platform, product, app;
beforeAll(async () => {
  cpSync(path.join(repositoryRoot, "examples/three-stacks"), cwd, { recursive: true });
  [platform, product, app] = await Promise.all(
    names.map((name) => createStack(name, { cwd: path.join(cwd, name), stack: "prod", namespace: "models" })),
  );
});
afterAll(() => platform.discard());

const set = (stack, key: string, value: string, ...flags: string[]) =>
  stack.command("config", "set", key, value, "--config-file", stack.configFile, ...flags);

it("passes the compiler, which refuses wrong arguments", async () => {
  const flags = ["--noEmit", "--strict", "--skipLibCheck", "--module", "nodenext"];
  const files = [...names.map((name) => `${name}/index.ts`), "wrong.ts"];
  const { output } = await start("node", ["node_modules/typescript/bin/tsc", ...flags, ...files], { cwd })
    .done;
  expect(output.match(/^\S+\(\d+|^error.*/gm), output).toEqual(["wrong.ts(3", "wrong.ts(4"]);
});

it("gives the application the URL, the name and the count", async () => {
  await platform.up();
  await set(product, "sqlSource", v1);
  await product.up();
  await app.up();

  expect(await heldBy(platform)).toEqual(Array(2).fill({ sql: v1 }));
  expect(await app.outputs()).toEqual({ readyPods: 2 });
  const { data } = await getOne("default", "configmap", "llm");
  expect(data).toEqual({ OPENAI_BASE_URL: "http://qwen-frontend.models.svc:8000/v1", MODEL: "sql" });
  await eventually(async () => ask(await resolveUrl(data.OPENAI_BASE_URL), data.MODEL)).toContain(v1);
});

it("doesn't make the application's count a secret when the source is one", async () => {
  const program = path.join(cwd, "product/index.ts");
  writeFileSync(program, readFileSync(program, "utf8").replace(".require(", ".requireSecret("));
  await set(product, "sqlSource", v2, "--secret");
  await product.up();
  await app.up();
  expect(await heldBy(platform)).toEqual(Array(2).fill({ sql: v2 }));
  expect(await app.outputs()).toEqual({ readyPods: 2 });
  expect(await app.exportState()).not.toContain(v2);
});

it("names the models that there are, when the application asks for another", async () => {
  await set(app, "model", "chat");
  const { code, output } = await app.run("preview");
  expect(code).not.toBe(0);
  expect(output).toContain(
    'Stack "organization/product/prod": models.chat: is missing. That stack has: sql.',
  );
  expect(output).not.toMatch(/^\s+at /m);
});

it("leaves the workers when the product goes", async () => {
  await product.destroy();
  expect(await heldBy(platform)).toEqual([{}, {}]);
});
