// The real pnpm and Pulumi, in a project outside the checkout. The workers are simulated.
import { expect, it } from "vitest";
import { getAll } from "../support/cluster.ts";
import { examplesIn } from "../support/repository.ts";
import { base, heldBy, simulatorImage, workerService } from "../support/simulated.ts";
import { createStack } from "../support/stack.ts";
import { projectWith } from "./projects.ts";

// A preview can't know an id, so neither the image nor the source.
const program = `
const k8s = require("@pulumi/kubernetes");
const { DynamoCrds, DynamoGraph, DynamoModel } = require("pulumi-dynamo");

const space = new k8s.core.v1.Namespace("pnpm", { metadata: { name: "pnpm" } });
const [namespace, opts] = [space.metadata.name, { dependsOn: new DynamoCrds("crds") }];
const Worker = ${JSON.stringify(workerService({ replicas: 1 }))};
Worker.extraPodSpec.mainContainer.image = space.id.apply(() => "${simulatorImage}");
new DynamoGraph("qwen", { namespace, services: { Worker } }, opts);
const source = { uri: space.id.apply((id) => "s3://adapters/" + id) };
exports.sql = new DynamoModel("sql", { namespace, baseModelName: "${base}", modelType: "lora", source }, opts).outputs;
`;

it("a CommonJS program rolls out an image and a source that its preview doesn't know", async () => {
  const cwd = projectWith("pnpm", {
    "Pulumi.yaml": examplesIn("docs/library.md", "yaml")[0],
    "index.js": program,
  });
  const stack = await createStack("pnpm", { cwd });
  expect(await stack.preview()).toMatch(/ModelRollout +sql +create/);
  await stack.up();
  expect(await heldBy(stack)).toEqual([{ sql: "s3://adapters/pnpm" }]);
  expect((await stack.outputs()).sql).toMatchObject({ source: "s3://adapters/pnpm", readyEndpoints: 1 });
  await stack.destroy();
  expect(await getAll("pnpm", "dm")).toEqual([]);
});
