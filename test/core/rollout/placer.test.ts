// What a run may assume of the records between two choices. placement.test.ts has the choices themselves.
import { expect, vi } from "vitest";
import { lookLifetimeMs, manyModels, Placer } from "../../../core/rollout/placement/placer.ts";
import { entriesIn } from "../../../core/rollout/record.ts";
import { siteOf } from "../../../core/rollout/model.ts";
import { sleep } from "../../../core/time.ts";
import { destroy, inWorld, up, v1, wanted } from "../../support/world-runs.ts";
import type { World } from "../../support/world.ts";

function runIn(world: World, models = manyModels) {
  for (let index = 0; index < models; index++) world.declare(wanted(v1, { name: `idle${index}` }));
  const { store, leases } = world.cluster();
  const list = vi.fn(store.list);
  const placer = new Placer({ store: { ...store, list }, leases });
  /** Places an adapter, and gives the names that the choice took into account. */
  async function sees(name: string, fields = {}) {
    let seen;
    const choose = (taken) => ((seen = [...taken.keys()]), { pods: ["pod-0"] });
    await placer.decide({
      baseModelName: "base",
      name,
      replicas: 1,
      choose,
      save: async () => undefined,
      ...fields,
    });
    return seen;
  }
  return { sees, lists: () => list.mock.calls.length };
}
const theirs = wanted(v1, { name: "theirs", replicas: 1, owner: "p/other" });

inWorld("one list serves a run's next choices, which see those before them", async (world) => {
  const { sees, lists } = runIn(world);
  expect([await sees("a"), await sees("b"), await sees("c"), lists()]).toEqual([[], ["a"], ["a", "b"], 1]);
});

inWorld("the Lease stays only among many models, and then until one is removed", async (world) => {
  await runIn(world, manyModels - 1).sees("a");
  expect(world.leases.size).toBe(0);
  await up(world, theirs);
  expect([...world.leases.values()].map(({ holder }) => holder)).toEqual([undefined]);
  await destroy(world, theirs);
  expect(world.leases.size).toBe(0);
});

inWorld("two runs that take turns among many models spread their adapters evenly", async (world) => {
  const lanes = ["p/dev", "p/other"].map(async (owner, lane) => {
    const site = world.site();
    const models = Array.from({ length: 30 }, (_, index) =>
      wanted(v1, { name: `m${lane}-${index}`, replicas: 1, owner }),
    );
    for (const model of models) world.declare(model);
    for (const model of models) await up(world, model, site);
  });
  await Promise.all(lanes);
  expect(world.pods.map(({ weights }) => weights.size)).toEqual([20, 20, 20]);
});

inWorld("another run's choice is seen at once, and so is its removal", async (world) => {
  const { sees } = runIn(world);
  await sees("a");
  await up(world, theirs);
  expect(await sees("b")).toContain("theirs");
  await destroy(world, theirs);
  expect(await sees("c")).not.toContain("theirs");
});

inWorld("an adapter on all pods is seen once the list has aged, and under a cap at once", async (world) => {
  const { sees } = runIn(world);
  await sees("a");
  await up(world, wanted(v1, { name: "first" }));
  expect(await sees("b", { isCapped: true })).toContain("first");
  await up(world, wanted(v1, { name: "second" }));
  await sleep(lookLifetimeMs);
  expect(await sees("c")).toContain("second");
});

inWorld("a choice that wasn't saved takes no seat", async (world) => {
  const { sees } = runIn(world);
  await expect(sees("a", { save: () => Promise.reject(new Error("refused")) })).rejects.toThrow("refused");
  expect(await sees("b")).toEqual([]);
});

inWorld("a first choice and the intent to load are one write, which comes before any load", async (world) => {
  const cluster = world.cluster();
  const writes = [];
  async function annotate(...args) {
    const object = await cluster.store.annotate(...args);
    const [{ placed, pods = {} } = {}] = entriesIn(object);
    const pending = Object.keys(pods).filter((pod) => pods[pod].pending);
    writes.push({ placed: placed?.pods, pending, calls: world.pods.flatMap(({ calls }) => calls).length });
    return object;
  }
  await up(world, wanted(v1, { replicas: 2 }), siteOf({ ...cluster, store: { ...cluster.store, annotate } }));
  const holders = world.pods.filter(({ weights }) => weights.has("sql")).map(({ name }) => name);
  expect(writes).toEqual([
    { placed: undefined, pending: [], calls: 0 },
    { placed: holders, pending: holders, calls: 0 },
    { placed: holders, pending: [], calls: 2 },
  ]);
});
