import { isDeepStrictEqual } from "node:util";
import type { ModelObject } from "../cluster/models.ts";
import { draining } from "../cluster/pods.ts";
import { routingDrift } from "./placement/adapter-service.ts";
import { surveyBase } from "./base-model.ts";
import type { Loan } from "./drain/ledger.ts";
import type { PodView } from "./plan.ts";
import type { Memory, Site, WantedModel } from "./model.ts";
import { observeAdapter } from "./observe.ts";
import { surveyUnderOperator } from "./operator-model.ts";
import { entryOf, isTrialName, recordOf, versionOf, type Entry } from "./record.ts";
import { digestOfVerify, discounted, look } from "./serving-path.ts";
import { statusOf } from "./status.ts";
import { readyPods, type Survey } from "./survey.ts";
import { deletionIsUnfinished, objectIsGone, summarize } from "./wording.ts";

export interface Inspection {
  survey: Survey;
  /** The source that the survey is for. Undefined if that is an earlier one, and secret. */
  source: string | undefined;
  /** What a rollout would set right. */
  drift: string[];
  /** Whether the pods went back from the source that the object asks for. */
  rolledBack: boolean;
  backup: Entry[];
  /** What is wrong past the pods: the frontend or `verify` casts doubt on them, or the adapter's Service misses them. */
  flaw?: "doubted" | "misrouted";
  /** Whether all the drift is pods that don't answer, so that a rollout could only wait for them. */
  canOnlyWait?: boolean;
}

function isStatusTrue(object: ModelObject, survey: Survey): boolean {
  return isDeepStrictEqual(statusOf(object, survey, undefined, new Date()), object.status);
}

/** A deleted model has no resource left to show drift, so the others of its base do, once its pod answers again. */
function findingsOf(
  { pod, start, name, version }: Loan,
  ownName: string,
  views: PodView[],
): Survey["findings"] {
  if (version !== "")
    return name === ownName ? [{ subject: pod, message: "holds a copy for a swap that hasn't ended" }] : [];
  const isThere = views.some(
    ({ endpoint, names }) => endpoint.pod === pod && endpoint.start === start && names?.includes(name),
  );
  return isThere ? [{ subject: pod, message: `still holds "${name}", whose model was deleted` }] : [];
}

async function inspectAdapter(
  site: Site,
  model: WantedModel,
  entry: Entry | undefined,
  version: string,
): Promise<Pick<Inspection, "survey" | "flaw" | "canOnlyWait"> & { leftovers: string[] }> {
  const { baseModelName, modelName: name, verify } = model;
  const { survey, discovery, views, goal } = await observeAdapter(site, model, entry, version);
  const pods = readyPods(survey);
  const [doubt, loans = [], misrouted] = await Promise.all([
    survey.serving ? look(site.fleet, { baseModelName, name, pods }, discovery.endpoints) : undefined,
    site.drains?.loansOn(baseModelName),
    routingDrift(site, model, goal, views),
  ]);
  const isUnverified =
    verify &&
    survey.serving &&
    entry?.proven?.version === version &&
    entry.proven.verified !== digestOfVerify(verify);
  const flaw =
    doubt && doubt.kind !== "unchecked"
      ? doubt
      : isUnverified && { subject: "verify", message: "not passed yet" };
  const out = discovery.endpoints.filter(({ traffic }) => traffic === draining);
  const silent = discovery.endpoints.filter(({ start = "" }) => site.fleet.silent.has(start));
  return {
    // With `replicas` it can move to other pods.
    canOnlyWait:
      model.replicas === undefined &&
      !flaw &&
      survey.findings.length > 0 &&
      survey.findings.every(({ subject }) => silent.some(({ pod }) => pod === subject)),
    survey: flaw ? discounted(survey, flaw) : survey,
    flaw: flaw ? "doubted" : misrouted.length > 0 ? "misrouted" : undefined,
    leftovers: [
      ...summarize([
        ...out.map(({ pod }) => ({ subject: pod, message: "out of traffic for a swap that hasn't ended" })),
        ...loans.flatMap((loan) => findingsOf(loan, name, views)),
      ]),
      ...misrouted,
    ],
  };
}

/** Says what the pods hold now, and changes nothing. */
export async function inspect(
  site: Site,
  model: WantedModel,
  object: ModelObject | undefined,
  memory: Memory,
): Promise<Inspection> {
  if (model.operator) {
    const survey = await surveyUnderOperator(site, model, object);
    return { survey, source: model.source, drift: summarize(survey.findings), rolledBack: false, backup: [] };
  }
  const { modelName, baseModelName } = model;
  const record = recordOf(object, memory.backup);
  const entry = entryOf(record, modelName);
  const serving = record.failedGeneration === undefined ? undefined : entry?.proven;
  const rolledBack = serving !== undefined;
  const wanted = model.source && versionOf(model.source);
  // After a rollback, `verify` is the one for the source that failed.
  const { survey, leftovers, flaw, canOnlyWait }: Awaited<ReturnType<typeof inspectAdapter>> = wanted
    ? await inspectAdapter(
        site,
        rolledBack ? { ...model, verify: undefined } : model,
        entry,
        serving?.version ?? wanted,
      )
    : { survey: surveyBase(model, await site.fleet.discover(baseModelName)), leftovers: [] };
  const source = serving && serving.version !== wanted ? serving.uri : model.source;

  const ofPods = summarize(survey.findings);
  const drift = [...ofPods, ...leftovers];
  for (const { name } of record.adapters) {
    if (isTrialName(name)) drift.push(`its trial as "${name}" is yet to be unloaded`);
    else if (name !== modelName) drift.push(`its former name "${name}" is yet to be unloaded`);
  }
  if (rolledBack) drift.push("the pods are back on the previous source, since the new one failed");
  if (!object) drift.push(objectIsGone);
  else if (record.retired) drift.push(deletionIsUnfinished);
  else if (drift.length === 0 && !site.store.keepsNoStatus && !isStatusTrue(object, survey)) {
    drift.push("the status of its DynamoModel object is out of date");
  }
  return {
    survey,
    source,
    drift,
    rolledBack,
    backup: record.adapters,
    flaw,
    canOnlyWait: canOnlyWait && drift.length === ofPods.length,
  };
}
