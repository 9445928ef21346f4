import type { Fleet } from "../cluster/fleet.ts";
import type { ModelObject } from "../cluster/models.ts";
import { UserError } from "../errors.ts";
import { removeAdapterService } from "./placement/adapter-service.ts";
import { patienceFor, withClaim } from "./claim.ts";
import { converge, stragglerGraceMs } from "./converge.ts";
import { mayBeTainted } from "./marks.ts";
import type { Memory, Site, Turn, WantedModel } from "./model.ts";
import { handOver, inTurnFor } from "./ownership.ts";
import { progressLog, type Log } from "./progress.ts";
import { entryOf, isTrialName, markOf, withEntry, withoutEntry, type Entry } from "./record.ts";
import { summarize } from "./wording.ts";

/** An unload waits for running requests, and finishes even if we hang up. So there is no need to stay long. */
const longestUnloadMs = 60_000;

/**
 * The record of a taint goes with the entry, while the taint would stay and fool a later load. Only a load and an
 * unload cure it, and the load gets through with any source. This is the load.
 */
async function cureTaints(
  fleet: Fleet,
  baseModelName: string,
  { name, pods }: Entry,
  uri: string,
): Promise<void> {
  const { endpoints } = await fleet.discover(baseModelName);
  const tainted = endpoints.filter(
    ({ pod, start, server }) =>
      !server && mayBeTainted(markOf(pods, pod), start) && !fleet.hung.has(start ?? ""),
  );
  await Promise.allSettled(
    tainted.map((endpoint) => fleet.load(endpoint, name, uri, AbortSignal.timeout(stragglerGraceMs))),
  );
}

/**
 * Takes one of the object's names off every pod, unless another object has come to want it.
 * A pod that doesn't answer is left with a warning. One that answers and refuses is an error.
 */
export function unloadName({ site, model, claim, patience, log }: Turn, name: string): Promise<void> {
  return inTurnFor(model.baseModelName, name, async () => {
    // Another model of this run may have taken the entry in the meantime.
    await claim.update((record) => record);
    const entry = entryOf(claim.record, name);
    if (!entry) return;
    if (await handOver(site.store, claim, model, entry, patience))
      return claim.update((record) => withoutEntry(record, name));

    if (entry.placed && !isTrialName(name)) await removeAdapterService(site, model.baseModelName, name);
    if (model.source !== undefined) await cureTaints(site.fleet, model.baseModelName, entry, model.source);
    const progress = progressLog(log);
    const { survey, views, marks } = await converge(site.fleet, {
      baseModelName: model.baseModelName,
      goal: { name, version: undefined },
      marks: entry.pods,
      deadline: Date.now() + Math.min(model.timeoutMs, longestUnloadMs),
      saveMarks: (pods) => claim.update((record) => withEntry(record, name, { pods })),
      onProgress: ({ findings }) => progress(`unloading "${name}"; ${summarize(findings).join("; ")}`),
      assertMayContinue: () => claim.assertHeld(),
    });

    const left = new Set(survey.findings.map(({ subject }) => subject));
    const pods = Object.fromEntries(Object.entries(marks).filter(([pod]) => left.has(pod)));
    await claim.update((record) =>
      left.size > 0 ? withEntry(record, name, { pods }) : withoutEntry(record, name),
    );
    const trouble = `"${name}" wasn't unloaded from ${summarize(survey.findings).join("; ")}`;
    if (claim.object && (left.size > 0 || !isTrialName(name))) {
      await site.store.recordEvent(
        claim.object,
        left.size > 0
          ? { type: "Warning", reason: "LoRAUnloadFailed", message: trouble }
          : { type: "Normal", reason: "LoRAUnloaded", message: `Unloaded "${name}" from every endpoint` },
      );
    }
    if (views.some(({ endpoint, problem }) => left.has(endpoint.pod) && problem?.unreachable === false)) {
      throw new UserError(trouble);
    }
    if (left.size === 0) return;
    const { baseModelName } = model;
    const copies = Object.entries(pods).map(([pod, { start }]) => ({ baseModelName, pod, start, name }));
    // The record goes with its object.
    const isRemembered =
      !claim.record.retired ||
      copies.length === 0 ||
      (await site.drains?.inherit(copies, () => claim.update((record) => withoutEntry(record, name))));
    const outlook = isRemembered
      ? "Once the pod answers, the keeper or the next pulumi up of an adapter of this base unloads it."
      : "The adapter stays there until the pod is replaced.";
    log(`warning: ${trouble}. ${outlook}`);
  });
}

/** Unloads all that a model has loaded. Its object, which Pulumi deletes next, is marked as retired first. */
export async function retire(
  site: Site,
  model: WantedModel,
  object: ModelObject | undefined,
  memory: Memory,
  log: Log,
): Promise<void> {
  // The operator unloads by its finalizer.
  if (model.modelType !== "lora" || model.operator) return;
  await site.drains?.mend(model.baseModelName, model.drainTimeMs);
  const patience = patienceFor(model, log);
  await withClaim(site.store, { object, backup: memory.backup, retired: true }, patience, async (claim) => {
    const turn = { site, model, claim, patience, log };
    for (const { name } of claim.record.adapters) await unloadName(turn, name);
  });
  await site.placer.forget();
}
