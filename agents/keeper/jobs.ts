import { ApiError } from "../../core/cluster/api.ts";
import type { ModelObject, ModelStore } from "../../core/cluster/models.ts";
import { messageOf, UserError } from "../../core/errors.ts";
import { keys } from "../../core/names.ts";
import { modelIn } from "../../core/rollout/from-object.ts";
import type { Inspection } from "../../core/rollout/inspect.ts";
import type { Site } from "../../core/rollout/model.ts";
import type { Observation } from "../../core/rollout/observe.ts";
import type { Log } from "../../core/rollout/progress.ts";
import { entryOf, recordOf, versionOf } from "../../core/rollout/record.ts";
import { repair } from "../../core/rollout/repair.ts";
import { encodeReport, type Report } from "../../core/rollout/report.ts";
import { rollOut } from "../../core/rollout/roll-out.ts";
import { nothingSeen } from "../../core/rollout/survey.ts";
import { retire } from "../../core/rollout/unload.ts";
import { describeSurvey, summarize } from "../../core/rollout/wording.ts";
import { openRequest, type Adapter, type Assignment } from "./assignment.ts";
import { beginningFrom } from "./head-start.ts";
import type { Job } from "./turns.ts";

// The engine's operations, as the keeper runs them.

const mostWarnings = 5;

type Outcome = Omit<Inspection, "backup"> & { failure?: string };

const nothingDone: Outcome = { survey: nothingSeen, source: undefined, drift: [], rolledBack: false };

async function answer(
  store: ModelStore,
  { metadata }: ModelObject,
  reply: Report["answer"],
  outcome: Outcome,
): Promise<void> {
  const report = encodeReport(reply, outcome);
  for (let live = await store.get(metadata.name); live; live = await store.get(metadata.name))
    if (openRequest(live) !== reply.request || (await store.annotate(live, keys.report, report))) return;
}

/** Tells the run that waits on the object, if one does, why nothing will happen. */
export async function refuseRequest(store: ModelStore, object: ModelObject, failure: string): Promise<void> {
  const request = openRequest(object);
  if (request !== undefined)
    await answer(store, object, { request, failure, isCutShort: true, warnings: [] }, nothingDone);
}

/** Runs `work`, and tells the run that has asked for it, if one has, how it ended. */
function answering(
  object: ModelObject,
  log: Log,
  work: (site: Site, log: Log) => Promise<Outcome>,
): Job["run"] {
  const request = openRequest(object);
  return async (site) => {
    const warnings: string[] = [];
    const outcome = await work(site, (message) => {
      if (message.startsWith("warning: ") && warnings.length < mostWarnings) warnings.push(message);
      log(message);
    }).catch(async (error: unknown) => {
      const isFinal = error instanceof UserError && !(error instanceof ApiError && error.isPassing);
      if (isFinal) await refuseRequest(site.store, object, messageOf(error));
      throw error;
    });
    const { failure } = outcome;
    if (failure !== undefined) log(`warning: ${failure}`);
    if (request !== undefined) await answer(site.store, object, { request, failure, warnings }, outcome);
  };
}

export function rollOutJob({ object, model, upkeep }: Assignment, log: Log): Job {
  const proven = entryOf(recordOf(object), model.modelName)?.proven;
  // A swap that didn't wait for starting pods would take them for a failure, and go back.
  const isSwap = proven !== undefined && proven.version !== versionOf(model.source ?? "");
  const neverWaits = !isSwap && openRequest(object) === undefined;
  return {
    object,
    isBrief: neverWaits,
    run: answering(object, log, async (site, log) => {
      const memory = { source: upkeep?.source, backup: [] };
      const { survey, source, failure } = await rollOut(site, { ...model, neverWaits }, object, memory, log);
      log(`rolled out: ${describeSurvey(survey)}`);
      return {
        survey,
        source,
        failure,
        drift: summarize(survey.findings),
        rolledBack: source !== model.source,
      };
    }),
  };
}

export function retireJob({ object, model }: Assignment, log: Log): Job {
  const run = answering(object, log, (site, log) =>
    retire(site, model, object, { backup: [] }, log).then(() => nothingDone),
  );
  return { object, isBrief: false, run };
}

/** `onFindings` gets what is still wrong afterwards. */
export function repairJob(
  object: ModelObject,
  upkeep: Adapter,
  judged: Observation,
  log: Log,
  onFindings: (lines: string[]) => void,
): Job {
  return {
    object,
    isBrief: true,
    async run(site) {
      const survey = await repair({ ...site, fleet: beginningFrom(judged, site.fleet) }, upkeep, object, log);
      log(`repaired: ${describeSurvey(survey)}`);
      onFindings(summarize(survey.findings));
    },
  };
}

/** For an object that no stack has retired. There is no finalizer, so this goes by the last that was seen of it. */
export async function unloadDeleted(site: Site, object: ModelObject, log: Log): Promise<void> {
  await retire(site, modelIn(object), undefined, { backup: recordOf(object).adapters }, log);
  log("retired, since its object was deleted");
}
