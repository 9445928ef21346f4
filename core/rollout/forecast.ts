import type { ModelObject } from "../cluster/models.ts";
import { defaultDrainBudget } from "../spec/shared-settings.ts";
import { needsTrial } from "./change.ts";
import { isDrained, planRound, whyUndrained } from "./drain/plan.ts";
import { findEntry, lendingFrom } from "./drain/sources.ts";
import type { Memory, Site, WantedModel } from "./model.ts";
import { observeAdapter, type Observation } from "./observe.ts";
import { holdingOf, type PodView } from "./plan.ts";
import { entryOf, recordOf, versionOf } from "./record.ts";
import type { Survey } from "./survey.ts";
import { nameSome, summarize } from "./wording.ts";

const line = (verb: string, views: PodView[], rest = ""): string[] =>
  views.length > 0 ? [`will ${verb} ${nameSome(views.map(({ endpoint }) => endpoint.pod))}${rest}`] : [];

function drainLines(
  { baseModelName, modelName, drainBudget = defaultDrainBudget }: WantedModel,
  uri: string,
  seen: Observation,
  objects: ModelObject[],
): string[] {
  const workers = seen.views.map(({ endpoint, names }) => ({ baseModelName, endpoint, names }));
  const toDrain = seen.plans.flatMap(({ toDrain }) => toDrain);
  const lending = lendingFrom(objects, (_, name) => (name === modelName ? [uri] : []));
  const [warnings, loans]: [Survey["findings"], Survey["findings"]] = [[], []];
  for (const { endpoint } of toDrain) {
    const subject = endpoint.pod;
    const cause = whyUndrained(endpoint, seen.discovery.endpoints);
    if (cause)
      warnings.push({
        subject,
        message: `will have a short gap, in which requests for the adapter fail: ${cause}`,
      });
    const { obstacles, borrowings } = planRound({
      workers,
      budget: 1,
      demand: new Map([[subject, 1]]),
      ...lending,
    });
    const obstacle = obstacles.get(subject);
    if (obstacle) warnings.push({ subject, message: obstacle.message });
    const names = borrowings.map(({ name }) => `"${name}"`);
    if (names.length > 0)
      loans.push({ subject, message: `the last holder of ${nameSome(names)}; another pod will stand in` });
  }
  const isOut = ({ endpoint }: PodView): boolean =>
    workers.some((worker) => worker.endpoint === endpoint && isDrained(worker, workers));
  return [
    ...line("drain and swap", toDrain.filter(isOut), `, with ${drainBudget} out of traffic at a time`),
    ...line(
      "swap on",
      toDrain.filter((view) => !isOut(view)),
    ),
    ...summarize(loans),
    ...summarize(warnings).map((warning) => `warning: ${warning}`),
  ];
}

/** What a rollout would do to the pods as they are now, in words. */
export async function forecast(site: Site, model: WantedModel, memory: Memory): Promise<string[]> {
  const { source, baseModelName, modelName } = model;
  if (source === undefined || model.operator) return [];
  const objects = await site.store.list();
  const own = objects.find(
    ({ metadata, spec }) => metadata.name === model.name && spec.baseModelName === baseModelName,
  );
  const record = recordOf(own, memory.backup);
  // The name may be another key's so far.
  const entry = entryOf(record, modelName) ?? findEntry(objects, baseModelName, modelName)?.entry;
  const seen = await observeAdapter(site, model, entry, versionOf(source), { isForecast: true });
  const { views, goal, plans, survey } = seen;
  if (views.length === 0)
    return [`will load on ${model.replicas ?? "all"} of the pods of ${baseModelName}, once they run`];

  const targets = plans.flatMap(({ targets }) => targets);
  const inPlace = targets.filter((view) => !plans.some(({ toDrain }) => toDrain.includes(view)));
  const holding = (...kinds: string[]): PodView[] =>
    inPlace.filter((view) => kinds.includes(holdingOf(view, goal)));
  const surplus = plans.flatMap(({ unfinished }) => unfinished).filter((view) => !targets.includes(view));
  const isNew = entry?.proven?.version !== goal.version;
  const hasTrial =
    isNew &&
    needsTrial(
      model,
      goal.inUse === true,
      views.every(({ endpoint }) => endpoint.server),
    );
  return [
    ...(hasTrial
      ? [
          `will first try the source on one pod, under a throwaway name${model.verify ? ", and verify it" : ""}`,
        ]
      : []),
    ...line("load on", holding("absent")),
    ...line("load on", holding("unknown"), ", if needed, once it answers"),
    ...line("swap on", holding("other"), ", with no drain"),
    ...drainLines(model, source, seen, objects),
    ...summarize(
      survey.findings.filter(({ subject }) =>
        holding("foreign").some(({ endpoint }) => endpoint.pod === subject),
      ),
    ).map((warning) => `warning: ${warning}`),
    ...line("unload from", surplus),
    ...(goal.placement?.isFull
      ? [`warning: only ${targets.length} of ${survey.desired} pods have room under maxAdaptersPerPod`]
      : []),
    ...(survey.adapterService !== undefined && !entry?.placed
      ? [`will get the Service ${survey.adapterService}`]
      : []),
  ];
}
