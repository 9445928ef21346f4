import { randomUUID } from "node:crypto";
import type { Cluster } from "../cluster/cluster.ts";
import type { Fleet } from "../cluster/fleet.ts";
import type { ModelObject } from "../cluster/models.ts";
import { UserError } from "../errors.ts";
import { keeperName } from "../names.ts";
import { formatDuration, sleep } from "../time.ts";
import { earlierSource } from "./change.ts";
import { changeRecord, patienceFor } from "./claim.ts";
import type { Inspection } from "./inspect.ts";
import { isHeld } from "./lease.ts";
import { orderOf, type Memory, type WantedModel } from "./model.ts";
import { progressLog, type Log } from "./progress.ts";
import { entriesIn, entryOf, markOf, recordOf, versionOf } from "./record.ts";
import { reportOn, type Report } from "./report.ts";
import type { RolloutResult } from "./roll-out.ts";
import { nothingSeen } from "./survey.ts";
import { deletionIsUnfinished, objectIsGone } from "./wording.ts";

// For a run with no route to the pods: it writes its order, and the keeper carries that out with the same engine.

type Adapter = WantedModel & { source: string };

const firstPollMs = 250;
const longestPollMs = 2000;
const noKeeper = "no keeper is running in the namespace";

export const isKept = async ({ leases }: Pick<Cluster, "leases">): Promise<boolean> =>
  isHeld(await leases.get(keeperName));

/** A keeper that lives ends the work within the model's timeout. Only the wait for one is bounded here. */
async function awaitAnswer(
  cluster: Cluster,
  model: Adapter,
  request: string,
  log: Log,
): Promise<{ object: ModelObject; report: Report }> {
  const progress = progressLog(log);
  let keptAt = Date.now();
  for (let pollMs = firstPollMs; ; pollMs = Math.min(pollMs * 1.25, longestPollMs)) {
    await sleep(pollMs);
    const object = await cluster.store.get(model.name);
    const report = reportOn(object);
    if (object && report?.answer.request === request) return { object, report };
    if (recordOf(object).order?.request !== request)
      throw new UserError(
        "Its DynamoModel was deleted, or taken over by another run, before the keeper had answered.",
      );
    const isAlive = await isKept(cluster);
    if (isAlive) keptAt = Date.now();
    else if (Date.now() - keptAt >= model.timeoutMs) {
      throw new UserError(
        `The work is left to the keeper, and for ${formatDuration(model.timeoutMs)} ${noKeeper}. Deploy one, or choose another reach. ` +
          "One that starts later still does this work.",
      );
    }
    progress(isAlive ? "waiting for the keeper" : `waiting, since ${noKeeper}`);
  }
}

async function ask(
  cluster: Cluster,
  model: Adapter,
  start: { object: ModelObject; memory: Memory; retired?: true },
  log: Log,
): Promise<{ object: ModelObject; report: Report }> {
  const { object, memory, retired } = start;
  const request = randomUUID();
  const order = orderOf({ ...model, request }, model.source, object);
  const patience = patienceFor(model, log);
  await changeRecord(
    cluster.store,
    object,
    (live) => ({ ...recordOf(live, memory.backup), retired, order }),
    patience,
  );
  const answered = await awaitAnswer(cluster, model, request, log);
  const { warnings, isCutShort, failure } = answered.report.answer;
  for (const warning of warnings) log(warning);
  if (isCutShort) throw new UserError(failure);
  return answered;
}

function sourceIn(
  { version }: Report,
  model: Adapter,
  object: ModelObject,
  memory: Memory,
): string | undefined {
  if (version === versionOf(model.source)) return model.source;
  return earlierSource(entryOf(recordOf(object), model.modelName) ?? {}, model.source, memory);
}

export async function rollOutThroughKeeper(
  cluster: Cluster,
  model: Adapter,
  known: ModelObject,
  memory: Memory,
  log: Log,
): Promise<RolloutResult> {
  const { object, report } = await ask(cluster, model, { object: known, memory }, log);
  const source = sourceIn(report, model, object, memory);
  return { survey: report.survey, source, failure: report.answer.failure, backup: recordOf(object).adapters };
}

export async function retireThroughKeeper(
  cluster: Cluster,
  model: Adapter,
  object: ModelObject | undefined,
  memory: Memory,
  log: Log,
): Promise<void> {
  const record = recordOf(object, memory.backup);
  const { endpoints } = await cluster.fleet.discover(model.baseModelName);
  const isOnPods = record.adapters.some(({ pods }) => endpoints.some(({ pod }) => markOf(pods, pod)));
  if (!object) {
    if (isOnPods) log("warning: its DynamoModel is gone, so the keeper can't be asked to unload it.");
    return;
  }
  // A keeper that never started mustn't hold up the delete of what it never loaded.
  if (!isOnPods && !(await isKept(cluster))) {
    const patience = patienceFor(model, log);
    await changeRecord(cluster.store, object, (live) => ({ ...recordOf(live), retired: true }), patience);
    return;
  }
  await ask(cluster, model, { object, memory, retired: true }, log);
}

/** The keeper's last report. Without a keeper that is of unknown age, and nothing counts as ready. */
export async function inspectThroughKeeper(
  cluster: Cluster,
  model: Adapter,
  object: ModelObject | undefined,
  memory: Memory,
): Promise<Inspection> {
  const { adapters: backup, order, retired } = recordOf(object, memory.backup);
  const report = reportOn(object);
  const unknown = (cause: string): Inspection => ({
    survey: nothingSeen,
    source: model.source,
    drift: [cause],
    rolledBack: false,
    backup,
  });
  if (!object) return unknown(objectIsGone);
  if (retired) return unknown(deletionIsUnfinished);
  if (!(await isKept(cluster))) return unknown(`${noKeeper}, so what the pods hold isn't known`);
  const isCurrent =
    report?.answer.request === order?.request &&
    (report?.rolledBack || report?.version === versionOf(model.source));
  if (!report || !isCurrent) return unknown("the keeper hasn't reported on this source");
  const { survey, drift, rolledBack } = report;
  return { survey, source: sourceIn(report, model, object, memory), drift, rolledBack, backup };
}

/** The pods as the records have them, which is enough for a forecast. */
export function fleetOnRecord({ fleet, store }: Cluster): Fleet {
  let objects: Promise<ModelObject[]> | undefined;
  return {
    ...fleet,
    async list({ pod, start }) {
      const entries = (await (objects ??= store.list())).flatMap(entriesIn);
      const held = entries.filter(({ pods }) => start !== undefined && markOf(pods, pod)?.start === start);
      return new Map(held.map(({ name }) => [name, undefined]));
    },
  };
}
