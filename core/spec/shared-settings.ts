import { z } from "zod";
import { duration } from "./fields.ts";

/** A number of pods, or a percentage of the workers. */
export type DrainBudget = number | `${number}%`;

const percentage = /^(100|[1-9]\d?)%$/;

export const drainBudget = z
  .custom<DrainBudget>(
    (value) =>
      typeof value === "number"
        ? Number.isInteger(value) && value >= 1
        : typeof value === "string" && percentage.test(value),
    { error: 'must be a number of pods from 1, or a percentage from "1%" to "100%".', abort: false },
  )
  .meta({
    anyOf: [
      { type: "integer", minimum: 1 },
      { type: "string", pattern: percentage.source },
    ],
  });

/** How many of `pods` may be out of traffic. Percentages round down, but never to none. */
export function allowedOut(budget: DrainBudget, pods: number): number {
  return typeof budget === "number" ? budget : Math.max(1, Math.floor((pods * parseInt(budget, 10)) / 100));
}

/** The settings that all the adapters of a namespace should share. */
export const sharedSettings = {
  /** How many pods swaps may take out of traffic at once, or a percentage. @default 1 */
  drainBudget: drainBudget.optional(),
  /** How long frontends get to notice that a pod has left or returned. @default "3s" */
  drainTime: duration.optional(),
  /** No pod that holds this many adapters is chosen for one with `replicas`. @default no limit */
  maxAdaptersPerPod: z.int().min(1).optional(),
};
