import { z } from "zod";
import { modelApiVersion, modelKind } from "../names.ts";
import { apiPath, type KubeApi } from "./api.ts";
import { recordEvent, type ObjectEvent } from "./events.ts";
import { metadataSchema } from "./objects.ts";
import { SharedCalls } from "./shared-calls.ts";

const conditionSchema = z.object({
  type: z.string(),
  status: z.string(),
  reason: z.string(),
  message: z.string(),
  lastTransitionTime: z.string(),
  observedGeneration: z.number().optional(),
});
export type Condition = z.output<typeof conditionSchema>;

const statusSchema = z.object({
  endpoints: z
    .array(z.object({ address: z.string(), podName: z.string().optional(), ready: z.boolean() }))
    .default([]),
  readyEndpoints: z.number(),
  totalEndpoints: z.number(),
  conditions: z.array(conditionSchema).default([]),
});
export type ModelStatus = z.output<typeof statusSchema>;

export const modelObjectSchema = z.object({
  metadata: metadataSchema,
  spec: z
    .object({
      modelName: z.string().default(""),
      baseModelName: z.string().default(""),
      modelType: z.string().default("base"),
      source: z.object({ uri: z.string().optional() }).optional(),
    })
    .prefault({}),
  status: statusSchema.optional(),
});
export type ModelObject = z.output<typeof modelObjectSchema>;

/** The DynamoModel objects of one namespace. */
export interface ModelStore {
  /** Set where no one could read a status, which is then never out of date. */
  readonly keepsNoStatus?: true;
  /** Set where a keeper is the writer. Its claims bear this name, and give way to a run's. */
  readonly keeperId?: string;
  get(name: string): Promise<ModelObject | undefined>;
  /** With `maxAgeMs`, an answer that another model has asked for so recently will do. */
  list(maxAgeMs?: number): Promise<ModelObject[]>;
  /** Compare-and-swap: undefined when the object has changed since it was read. */
  annotate(object: ModelObject, key: string, value: string): Promise<ModelObject | undefined>;
  /** Undefined when it is gone or, with `ifUnchanged`, has changed since it was read. */
  writeStatus(
    object: ModelObject,
    status: ModelStatus,
    ifUnchanged?: boolean,
  ): Promise<ModelObject | undefined>;
  recordEvent(object: ModelObject, event: ObjectEvent): Promise<void>;
}

export function connectModelStore(api: KubeApi, namespace: string): ModelStore {
  const lists = new SharedCalls<ModelObject[]>();
  const pathOf = (name?: string): string => apiPath("dynamomodels", namespace, name);
  return {
    get: (name) => api.get(pathOf(name), modelObjectSchema),
    list: (maxAgeMs) => lists.run(namespace, () => api.list(pathOf(), modelObjectSchema), maxAgeMs),
    annotate({ metadata: { name, resourceVersion } }, key, value) {
      const patch = { metadata: { resourceVersion, annotations: { [key]: value } } };
      return api.patch(pathOf(name), patch, modelObjectSchema);
    },
    writeStatus({ metadata: { name, resourceVersion } }, status, ifUnchanged) {
      const patch = { status, ...(ifUnchanged && { metadata: { resourceVersion } }) };
      return api.patch(`${pathOf(name)}/status`, patch, modelObjectSchema);
    },
    recordEvent: ({ metadata: { name, uid } }, event) =>
      recordEvent(api, { apiVersion: modelApiVersion, kind: modelKind, namespace, name, uid }, event),
  };
}
