// One story: 100 adapters on 20 simulated pods that load one in 100 ms, with the default settings.
import { setTimeout as sleep } from "node:timers/promises";
import { afterAll, beforeAll, expect, it } from "vitest";
import { base, heldBy, lora, workersOf } from "../../support/simulated.ts";
import { loadMs, median, namesOf, printFigures, secondsFor } from "../support.ts";
import { createBareStack, loadingOn } from "./bare.ts";
import { asOperatorWould, createFleetStack, defaults, fleetGraphOf, upWithOneCheckpoint } from "./support.ts";

const [pods, names, repeats] = [20, namesOf("adapter", 100), 3];
const sourcesOf = (names: string[]) =>
  Object.fromEntries(names.map((name) => [name, `s3://adapters/${name}`]));

let stack, workers;
const rows = {};

function configure(names: string[], settings = {}) {
  const models = Object.entries(sourcesOf(names)).map(([name, uri]) => [name, lora(uri)]);
  stack.configure({
    ...defaults,
    graphs: { qwen: fleetGraphOf(base, pods) },
    models: Object.fromEntries(models),
    ...settings,
  });
}

async function removeAll() {
  configure([]);
  await upWithOneCheckpoint(stack);
}

beforeAll(async () => {
  stack = await createFleetStack("bench-daily");
  configure([]);
  await stack.up();
  workers = await workersOf(stack);
});

afterAll(async () => {
  printFigures(rows);
  await stack.discard();
});

async function secondsToFill(work: () => Promise<unknown>) {
  const seconds = await secondsFor(work);
  const counts = (await heldBy(stack)).map((held) => Object.keys(held).length);
  expect(counts).toEqual(Array(pods).fill(names.length));
  for (const name of names) await Promise.all(workers.map((worker) => worker.unloadByHand(name)));
  return seconds;
}

it("rolls out 100 new adapters", async () => {
  const operatorModel = await secondsToFill(() => asOperatorWould(workers, names));
  const loader = await createBareStack("bench-loader", names, loadingOn(stack.namespace, workers));
  const bareProgram = await secondsToFill(() => loader.up());
  const seconds = [];
  for (let run = 0; run < repeats; run++) {
    if (run > 0) await removeAll();
    configure(names);
    seconds.push(await secondsFor(() => stack.up()));
    expect(await heldBy(stack)).toEqual(Array(pods).fill(sourcesOf(names)));
  }
  const ours = median(seconds);
  rows["100 new adapters, s"] = {
    ours,
    floor: (names.length * loadMs) / 1000,
    bareProgram,
    operatorModel,
    must: 20,
    runs: seconds.join(" "),
  };
  expect(ours).toBeLessThanOrEqual(20);
});

it("finds that nothing has changed", async () => {
  const bare = await createBareStack("bench-bare", names);
  rows["As many idle resources, s"] = { floor: await secondsFor(() => bare.up()) };
  const [seconds, floors, lists] = [[], [], []];
  const asked = () => Promise.all(workers.map(async (worker) => (await worker.calls()).length));
  for (let run = 0; run < repeats; run++) {
    floors.push(await secondsFor(() => bare.up()));
    const before = await asked();
    seconds.push(await secondsFor(() => stack.up("--expect-no-changes")));
    lists.push(Math.max(...(await asked()).map((count, index) => count - before[index])));
  }
  const [ours, floor] = [median(seconds), median(floors)];
  rows["No change, s"] = { ours, floor, must: Math.round(13 * floor) / 10 };
  rows["Its list calls to a pod"] = { ours: median(lists), floor: 1, must: 2 };
  expect.soft(ours).toBeLessThanOrEqual(1.3 * floor);
  expect.soft(median(lists)).toBeLessThanOrEqual(2);
});

it("gets a new adapter to the healthy pods while one hangs", async () => {
  const [hung, ...healthy] = workers;
  await hung.setFaults({ hang: true });
  configure([...names, "newest"]);
  const running = stack.begin("up");
  const ours = await secondsFor(async () => {
    for (const worker of healthy) while (!("newest" in (await worker.adapters()))) await sleep(250);
  });
  await hung.setFaults({});
  await running.done;
  rows["One more while a pod hangs, s"] = { ours, must: 20 };
  expect(ours).toBeLessThanOrEqual(20);
});

it("rolls out 100 new adapters when Pulumi writes its state once", async () => {
  const next = namesOf("next", names.length);
  await removeAll();
  configure(next);
  rows["100 new adapters, tuned, s"] = { ours: await secondsFor(() => upWithOneCheckpoint(stack)) };
  expect(await heldBy(stack)).toEqual(Array(pods).fill(sourcesOf(next)));
});
