import type { Endpoint } from "../cluster/discovery.ts";
import type { ModelObject, ModelStore } from "../cluster/models.ts";
import { WorkerError } from "../cluster/worker-errors.ts";
import { keys } from "../names.ts";
import type { Memory, Site, WantedModel } from "../rollout/model.ts";
import type { Log } from "../rollout/progress.ts";
import { encodeRecord, entryOf, recordFormat, withEntry, type ModelRecord } from "../rollout/record.ts";
import { retire } from "../rollout/unload.ts";
import type { DockerFleet, Sidecars } from "./fleet.ts";

// Docker has no DynamoModel objects. For the length of one call, one is made up of what the sidecars and the
// stack's state remember. Pulumi's lock on the stack keeps other writers away.

const unloadTimeoutMs = 10_000;

export interface DockerMemory extends Memory {
  rolledBack?: boolean;
}

export interface DockerSite extends Site {
  object: ModelObject;
  /** The replicas that didn't say what they hold. */
  unlisted: Endpoint[];
}

function storeOf(first: ModelObject): ModelStore {
  let object = first;
  return {
    keepsNoStatus: true,
    get: () => Promise.resolve(object),
    list: () => Promise.resolve([object]),
    annotate({ metadata }, key, value) {
      object = {
        ...object,
        metadata: { ...metadata, annotations: { ...metadata.annotations, [key]: value } },
      };
      return Promise.resolve(object);
    },
    writeStatus: () => Promise.resolve(object),
    recordEvent: () => Promise.resolve(),
  };
}

async function canList(fleet: DockerFleet, endpoint: Endpoint): Promise<boolean> {
  if (endpoint.start === undefined || fleet.silent.has(endpoint.start)) return false;
  try {
    await fleet.list(endpoint);
    return true;
  } catch (error) {
    if (!(error instanceof WorkerError)) throw error;
    if (error.silent) fleet.silent.set(endpoint.start, error.message);
    return false;
  }
}

async function open(
  sidecars: Sidecars,
  model: WantedModel,
  wants: string | undefined,
  memory: DockerMemory,
): Promise<DockerSite> {
  const fleet = sidecars.fleetFor({ ...model, wants });
  const { name, owner, modelName, baseModelName, modelType } = model;
  const endpoints = modelType === "lora" ? (await fleet.discover(baseModelName)).endpoints : [];
  const listed = await Promise.all(endpoints.map((endpoint) => canList(fleet, endpoint)));

  let record: ModelRecord = {
    format: recordFormat,
    adapters: memory.backup.map((entry) => ({ ...entry, pods: {} })),
    failedGeneration: memory.rolledBack ? 1 : undefined,
  };
  for (const endpoint of endpoints) {
    for (const [adapter, mark] of fleet.marksOn(endpoint))
      record = withEntry(record, adapter, {
        pods: { ...entryOf(record, adapter)?.pods, [endpoint.pod]: mark },
      });
  }
  const identity = { name, uid: name, resourceVersion: "", generation: 1, creationTimestamp: "" };
  const annotations = { [keys.owner]: owner, [keys.record]: encodeRecord(record) };
  const object = {
    metadata: { ...identity, annotations, labels: {}, ownerReferences: [] },
    spec: { modelName, baseModelName, modelType },
  };
  return {
    fleet,
    store: storeOf(object),
    placer: sidecars.placer,
    object,
    unlisted: endpoints.filter((_, index) => !listed[index]),
  };
}

export function siteOnDocker(
  sidecars: Sidecars,
  model: WantedModel,
  memory: DockerMemory,
): Promise<DockerSite> {
  return open(sidecars, model, model.modelName, memory);
}

/** Unloads all that is signed as this model's. */
export async function retireOnDocker(
  sidecars: Sidecars,
  model: WantedModel,
  memory: DockerMemory,
  log: Log,
): Promise<void> {
  const site = await open(sidecars, model, undefined, memory);
  await retire(site, model, site.object, memory, log);

  // A sidecar lists nothing while its engine is down. It can still forget an adapter, and would otherwise reload it.
  for (const endpoint of site.unlisted.filter(({ server }) => server?.hasSidecar)) {
    for (const { name } of memory.backup.filter(({ pods }) => Object.hasOwn(pods, endpoint.pod))) {
      const warn = (): void =>
        log(
          `warning: "${name}" wasn't unloaded from ${endpoint.pod}, which is down. If it comes back, it serves that again.`,
        );
      if (endpoint.start === undefined) warn();
      else await site.fleet.unload(endpoint, name, AbortSignal.timeout(unloadTimeoutMs)).catch(warn);
    }
  }
}
