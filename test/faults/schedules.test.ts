// Seeded schedules of faults on the real cluster. Several arenas go in step, since they share one API server.
import * as fc from "fast-check";
import { afterAll, expect, it } from "vitest";
import { seeded } from "../support/seeded.ts";
import { Arena } from "./arena.ts";
import { schedule } from "./schedule.ts";

const sideBySide = 4;
const schedules = await fc.sample(schedule, { ...seeded(4), unbiased: true });
const rounds = Map.groupBy(schedules.entries(), ([number]) => Math.floor(number / sideBySide));

const arenas: (Arena | undefined)[] = [];
afterAll(() => Promise.all(arenas.map((arena) => arena?.discard())));

it.each([...rounds])("round %i", async (_round, numbered) => {
  const failures = new Map<number, string>();
  async function inEach(step) {
    const steps = numbered.map(async ([number, plan], lane) => {
      try {
        if (!failures.has(lane)) await step(plan, lane, number);
      } catch (error) {
        const diff = error.showDiff ? JSON.stringify([error.actual, error.expected]) : "";
        const story = [JSON.stringify(plan), error.stack, diff, arenas[lane]?.takePrinted()].join("\n");
        failures.set(lane, `Schedule ${number}: ${story}`);
      }
    });
    await Promise.all(steps);
  }

  await inEach(async (plan, lane, number) => {
    arenas[lane] ??= await Arena.create(`faults-${number}`, lane % 2 === 1);
    await arenas[lane].prepare(plan);
  });
  await inEach((plan, lane) => arenas[lane].suffer(plan));
  await inEach(async ({ ending }, lane) => {
    await arenas[lane].recover();
    arenas[lane].takePrinted();
    if (!ending) return;
    await arenas[lane].destroyWithout(ending);
    arenas[lane] = undefined;
  });

  for (const [lane, story] of failures) {
    console.error(story);
    await arenas[lane]?.discard();
    arenas[lane] = undefined;
  }
  expect([...failures.values()].map((story) => story.split("\n", 2).join("\n"))).toEqual([]);
});
