// 3 base models, each with 20 simulated pods and 100 adapters of 3 replicas.
import { afterAll, expect, it, onTestFinished } from "vitest";
import { kubectl } from "../../support/cluster.ts";
import { heldBy, lora } from "../../support/simulated.ts";
import { namesOf, printFigures, secondsFor } from "../support.ts";
import { createBareStack } from "./bare.ts";
import {
  createFleetStack,
  defaults,
  fleetGraphOf,
  providerPeakDuring,
  upWithOneCheckpoint,
} from "./support.ts";

const [bases, pods, adapters, replicas] = [["one", "two", "three"], 20, 100, 3];
const models = bases.flatMap((baseModelName) =>
  namesOf(baseModelName, adapters).map((name) => [
    name,
    lora(`s3://adapters/${name}`, { baseModelName, replicas }),
  ]),
);
const graphs = Object.fromEntries(bases.map((base) => [base, fleetGraphOf(base, pods)]));

const rows = {};
afterAll(() => printFigures(rows));

it.each([
  ["default", (stack) => stack.up()],
  ["tuned", upWithOneCheckpoint],
])("rolls out 300 adapters and their 60 pods, with %s settings", async (settings, up) => {
  const stack = await createFleetStack(`bench-${settings}`);
  onTestFinished(() =>
    kubectl("delete", "deployments", "--all", "-n", stack.namespace, "--cascade=foreground"),
  );
  stack.configure({ ...defaults, graphs, models: Object.fromEntries(models) });
  let megabytes;
  const seconds = await secondsFor(async () => (megabytes = await providerPeakDuring(() => up(stack))));
  rows[`From nothing, ${settings}, s`] = { ours: seconds, must: 120 };
  rows[`The provider, ${settings}, MB`] = { ours: megabytes, must: 300 };

  const copies = (await heldBy(stack)).flatMap(Object.keys);
  expect(copies.sort()).toEqual(models.flatMap(([name]) => Array(replicas).fill(name)).sort());
  expect.soft(seconds).toBeLessThanOrEqual(120);
  expect.soft(megabytes).toBeLessThanOrEqual(300);
});

it("has a floor in as many resources that do nothing", async () => {
  const bare = await createBareStack("bench-bare", namesOf("bare", models.length));
  const floor = await secondsFor(() => bare.up());
  rows["From nothing, default, s"] = { ...rows["From nothing, default, s"], floor };
  expect(await bare.up("--expect-no-changes")).toContain(`${2 * models.length + 2} unchanged`);
});
