import type { ModelObject, ModelStore } from "../cluster/models.ts";
import { UserError } from "../errors.ts";
import { limitByKey } from "../limit-by-key.ts";
import { digest, keys, registryKey, s3CacheKey } from "../names.ts";
import { s3CollisionRemedy } from "../spec/conflicts.ts";
import { changeRecord, type Claim, type Patience } from "./claim.ts";
import type { WantedModel } from "./model.ts";
import {
  entryOf,
  isTrialName,
  recordOf,
  recordOfOther,
  versionOf,
  withEntry,
  withoutEntry,
  type Entry,
  type ModelRecord,
} from "./record.ts";

// An adapter belongs to a stack, by base model and name. Its entry is in one object's record at a time, and
// moves when another object comes to want the name.

function relativesOf(model: WantedModel, objects: ModelObject[]): ModelObject[] {
  return objects.filter(
    ({ spec }) => spec.modelType === "lora" && spec.baseModelName === model.baseModelName,
  );
}

function siblingsOf(model: WantedModel, objects: ModelObject[]): ModelObject[] {
  return relativesOf(model, objects).filter(({ metadata }) => metadata.name !== model.name);
}

const ownerOf = ({ metadata }: ModelObject): string | undefined => metadata.annotations[keys.owner];
const holds = (object: ModelObject, name: string): boolean =>
  entryOf(recordOfOther(object), name) !== undefined;
const wants = (object: ModelObject, name: string): boolean =>
  object.spec.modelName === name && !object.metadata.deletionTimestamp && !recordOfOther(object).retired;

function nameConflict(model: WantedModel, objects: ModelObject[]): string | undefined {
  const own = relativesOf(model, objects).find(({ metadata }) => metadata.name === model.name);
  const seniority = ({ metadata }: ModelObject): string => `${metadata.creationTimestamp} ${metadata.name}`;
  // Of two objects that want a name which neither has loaded, the older gets it.
  const comesFirst = (other: ModelObject): boolean =>
    !own || (!holds(own, model.modelName) && seniority(other) < seniority(own));
  const rival = siblingsOf(model, objects)
    .filter((other) => ownerOf(other) !== model.owner)
    .find((other) => holds(other, model.modelName) || (wants(other, model.modelName) && comesFirst(other)));
  if (!rival || model.adopt) return undefined;
  const owner = ownerOf(rival);
  return (
    `The name "${model.modelName}" belongs to DynamoModel "${rival.metadata.name}", ` +
    `${owner ? `of stack ${owner}` : "which no stack manages"}. Choose another modelName, or set adopt: true to take it over.`
  );
}

function cacheSlotOf(uri: string): string | undefined {
  const key = s3CacheKey(uri);
  return key && digest(key, 12);
}

function cacheConflict(model: WantedModel, objects: ModelObject[]): string | undefined {
  const { source = "" } = model;
  const slot = cacheSlotOf(source);
  const version = versionOf(source);
  const isTaken = (object: ModelObject): boolean =>
    (recordOfOther(object).cached?.[slot ?? ""] ?? version) !== version;
  const rival = slot && relativesOf(model, objects).find(isTaken);
  return rival
    ? `source.uri is too like one that DynamoModel "${rival.metadata.name}" has loaded. ${s3CollisionRemedy}`
    : undefined;
}

/** Why this adapter may not be loaded beside the namespace's other objects. */
export function conflictWith(model: WantedModel, objects: ModelObject[]): string | undefined {
  return nameConflict(model, objects) ?? cacheConflict(model, objects);
}

const mostCachedSources = 100;

/** Unloading doesn't clear a worker's cache, so past sources have to be remembered. */
export function withCachedSource(record: ModelRecord, uri: string): ModelRecord {
  const slot = cacheSlotOf(uri);
  if (!slot) return record;
  const cached = Object.entries({ ...record.cached, [slot]: versionOf(uri) }).slice(-mostCachedSources);
  return { ...record, cached: Object.fromEntries(cached) };
}

function withMerged(record: ModelRecord, donor: ModelRecord, entry: Entry): ModelRecord {
  const own = entryOf(record, entry.name);
  // Where the two records disagree about a pod, neither can be trusted.
  const disputed = Object.entries(own?.pods ?? {}).map(([pod, mark]) => {
    const theirs = entry.pods[pod];
    const agree = !theirs || (theirs.start === mark.start && theirs.version === mark.version);
    return [pod, agree ? mark : { start: mark.start }] as const;
  });
  const pods = { ...entry.pods, ...Object.fromEntries(disputed) };
  const cached = (record.cached ?? donor.cached) && { ...donor.cached, ...record.cached };
  return {
    ...withEntry(record, entry.name, {
      proven: own?.proven ?? entry.proven,
      placed: own?.placed ?? entry.placed,
      pods,
    }),
    cached,
  };
}

const recentListMs = 4000;
/** A list of hundreds is heavy work for the API server, so it serves for longer. */
const listMsPerObject = 30;
const longestListMs = 10_000;

async function recentList(store: ModelStore): Promise<ModelObject[]> {
  const { length } = await store.list(longestListMs);
  return store.list(Math.min(Math.max(recentListMs, length * listMsPerObject), longestListMs));
}

/**
 * A list that other models have asked for will do, if it shows this object and nothing else to do with its name.
 * An object that came after that list is the younger, and gives way.
 */
async function objectsAround(
  store: ModelStore,
  { object }: Claim,
  model: WantedModel,
): Promise<ModelObject[]> {
  const recent = await recentList(store);
  const { uid, generation } = object?.metadata ?? {};
  const isUncontested =
    recent.some(({ metadata }) => metadata.uid === uid && metadata.generation === generation) &&
    !siblingsOf(model, recent).some(
      (other) => holds(other, model.modelName) || wants(other, model.modelName),
    ) &&
    !cacheConflict(model, recent);
  return isUncontested ? recent : store.list();
}

/** Makes the wanted name this object's, with all that is known of it, or says whose it is. */
export async function takeName(
  store: ModelStore,
  claim: Claim,
  model: WantedModel,
  patience: Patience,
): Promise<void> {
  const objects = await objectsAround(store, claim, model);
  const conflict = conflictWith(model, objects);
  if (conflict) throw new UserError(conflict);
  for (const donor of siblingsOf(model, objects).filter((other) => holds(other, model.modelName))) {
    // Once no other run is at work on it, what it says is final. Copy first: a crash in between loses nothing.
    const settled = await changeRecord(store, donor, recordOf, patience);
    const entry = entryOf(recordOf(settled), model.modelName);
    if (!settled || !entry) continue;
    await claim.update((record) => withMerged(record, recordOf(settled), entry));
    await changeRecord(store, settled, (live) => withoutEntry(recordOf(live), model.modelName), patience);
  }
}

/** Leaves a name that is no longer wanted here to another object that has or wants it. False if there is none. */
export async function handOver(
  store: ModelStore,
  claim: Claim,
  model: WantedModel,
  entry: Entry,
  patience: Patience,
): Promise<boolean> {
  if (isTrialName(entry.name)) return false;
  const siblings = siblingsOf(model, await store.list());
  if (siblings.some((other) => holds(other, entry.name))) return true;
  const heir = siblings.find((other) => ownerOf(other) === model.owner && wants(other, entry.name));
  const inherit = (live: ModelObject): ModelRecord => withMerged(recordOf(live), claim.record, entry);
  return heir !== undefined && (await changeRecord(store, heir, inherit, patience)) !== undefined;
}

const inTurn = limitByKey(1);

/** Two models of one run can trade a name. This keeps one's unload from crossing the other's load. */
export function inTurnFor<T>(baseModelName: string, name: string, work: () => Promise<T>): Promise<T> {
  return inTurn(`${registryKey(name)} ${baseModelName}`, work);
}
