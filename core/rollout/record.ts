import { randomBytes } from "node:crypto";
import { z } from "zod";
import type { Mark } from "../cluster/fleet.ts";
import type { ModelObject } from "../cluster/models.ts";
import { UserError } from "../errors.ts";
import { parseJson } from "../json.ts";
import { digest, keys } from "../names.ts";
import { pinned } from "../sources/pin.ts";

/** Stands for a source in records, which are readable by anyone who can read the object. */
export function versionOf(uri: string): string {
  return digest(uri, 12);
}

// `start:version`, `start:version?` while pending, or `start:`. There is one for each pod, so it is kept short.
const markCodec = z.codec(z.string().regex(/^\w+:(\w+\??)?$/), z.custom<Mark>(), {
  decode(text) {
    const [start = "", version] = text.split(/[:?]/);
    return { start, ...(version && { version }), ...(text.endsWith("?") && { pending: true }) };
  },
  encode: ({ start, version = "", pending }) => `${start}:${version}${pending ? "?" : ""}`,
});

const entrySchema = z.object({
  name: z.string(),
  /** The last source that served. */
  proven: z
    .object({
      version: z.string(),
      /** Left out when it is a secret. */
      uri: z.string().optional(),
      /** What a moving revision was pinned to. */
      commit: z.string().optional(),
      /** A digest of the `verify` that it has passed. */
      verified: z.string().optional(),
    })
    .optional(),
  /** With `replicas`: how many it wants in each role, and the pods chosen so far. */
  placed: z.object({ replicas: z.number(), pods: z.array(z.string()) }).optional(),
  pods: z.record(z.string(), markCodec),
});

/** One adapter name that an object owns. It has more during a trial, or while a new `modelName` replaces an old one. */
export type Entry = z.output<typeof entrySchema>;
export const entriesSchema = z.array(entrySchema);

export const recordFormat = 1;

const orderSchema = z.object({
  name: z.string(),
  version: z.string(),
  /** A digest of the annotation with the rollout's settings. */
  settings: z.string(),
  commit: z.string().optional(),
  isSecret: z.boolean().optional(),
  /** Why the preflight refused the source. */
  refusal: z.string().optional(),
  /** Set by a run that leaves the work to the keeper, and waits for a report that bears this. */
  request: z.string().optional(),
});

/** What the last rollout set out to do. Pulumi changes an object before it has judged the source, so a keeper goes by this. */
export type Order = z.output<typeof orderSchema>;

const recordSchema = z.looseObject({
  format: z.literal(recordFormat),
  adapters: entriesSchema,
  /** The version that the workers have cached under each S3 cache key, itself given as a digest. */
  cached: z.record(z.string(), z.string()).optional(),
  /** The object's generation whose source was rolled back. */
  failedGeneration: z.number().optional(),
  /** The object's generation whose swap lost a pod, and stopped where it was. */
  haltedGeneration: z.number().optional(),
  order: orderSchema.optional(),
  /** Set once Pulumi has begun to delete the model. */
  retired: z.boolean().optional(),
  claim: z
    .object({
      holder: z.string(),
      until: z.iso.datetime(),
      byKeeper: z.boolean().optional(),
      /** Set on a keeper's claim by a run that is waiting for it. */
      isAskedFor: z.boolean().optional(),
    })
    .optional(),
});

/** What the annotation on a DynamoModel holds. */
export type ModelRecord = z.output<typeof recordSchema>;

const decoded = new WeakMap<ModelObject, ModelRecord>();

/** `backup` stands in when the annotation is missing, as after someone has deleted the object by hand. */
export function recordOf(object: ModelObject | undefined, backup: Entry[] = []): ModelRecord {
  const text = object?.metadata.annotations[keys.record];
  if (object === undefined || text === undefined) return { format: recordFormat, adapters: backup };
  const record = decoded.get(object) ?? decodeRecord(object, text);
  decoded.set(object, record);
  return record;
}

function decodeRecord(object: ModelObject, text: string): ModelRecord {
  const where = `The annotation ${keys.record} of DynamoModel "${object.metadata.name}"`;
  const json = parseJson(text);
  const record = recordSchema.safeParse(json).data;
  if (record) return record;
  if (z.object({ format: z.number().gt(recordFormat) }).safeParse(json).success) {
    throw new UserError(`${where} was written by a newer pulumi-dynamo. Upgrade the package.`);
  }
  throw new UserError(`${where} is damaged. Remove it; the copy in its stack's state then takes its place.`);
}

/** Another model's damaged record is that model's error. */
export function recordOfOther(object: ModelObject): ModelRecord {
  try {
    return recordOf(object);
  } catch (error) {
    if (error instanceof UserError) return recordOf(undefined);
    throw error;
  }
}

export function entriesIn(object: ModelObject): Entry[] {
  return recordOfOther(object).adapters;
}

export function encodeRecord(record: ModelRecord): string {
  return JSON.stringify(recordSchema.encode(record));
}

export function entryOf(record: ModelRecord, name: string): Entry | undefined {
  return record.adapters.find((entry) => entry.name === name);
}

/** Never the same twice, so that nothing that an engine keeps by name can carry over. */
export function newTrialName(): string {
  return `trial-${randomBytes(8).toString("hex")}`;
}

export function isTrialName(name: string): boolean {
  return /^trial-[0-9a-f]{16}$/.test(name);
}

export function withoutEntry(record: ModelRecord, name: string): ModelRecord {
  return { ...record, adapters: record.adapters.filter((entry) => entry.name !== name) };
}

/** Sets some fields of a name's entry, which is made if need be. */
export function withEntry(record: ModelRecord, name: string, fields: Partial<Entry>): ModelRecord {
  const entry = { pods: {}, ...entryOf(record, name), ...fields, name };
  return { ...record, adapters: [...withoutEntry(record, name).adapters, entry] };
}

/** Whether `uri`, at the commit that was pinned then, is the source that has served. */
export function isProven(proven: Entry["proven"], uri: string): proven is NonNullable<Entry["proven"]> {
  return proven !== undefined && proven.version === versionOf(pinned(uri, proven.commit));
}

export function markOf(marks: Entry["pods"], pod: string): Mark | undefined {
  return Object.hasOwn(marks, pod) ? marks[pod] : undefined;
}
