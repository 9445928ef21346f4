import { ApiError } from "../cluster/api.ts";
import type { Cluster } from "../cluster/cluster.ts";
import type { Endpoint } from "../cluster/discovery.ts";
import type { Warning } from "../cluster/events.ts";
import { Glance } from "../cluster/glance.ts";
import type { ModelObject } from "../cluster/models.ts";
import { draining, type Role } from "../cluster/pods.ts";
import { WorkerError } from "../cluster/worker-errors.ts";
import { UserError } from "../errors.ts";
import { isOperators, modelIn } from "./from-object.ts";
import { inspect } from "./inspect.ts";
import { siteOf, type Site } from "./model.ts";
import type { PodView } from "./plan.ts";
import { entriesIn, entryOf, markOf, recordOf, versionOf } from "./record.ts";
import { askPods, type Survey } from "./survey.ts";
import { nameSome } from "./wording.ts";

// What `pulumi-dynamo status --json` prints. Users' scripts read these names.

/** What one pod has of one model. */
export interface Copy {
  state:
    | "ok"
    /** It isn't meant to be on this pod, and isn't. */
    | "unplaced"
    | "missing"
    /** From another source, or an unknown one. */
    | "stale"
    /** Someone else has loaded the name. */
    | "foreign"
    /** It isn't meant to be on this pod, and is. */
    | "surplus"
    /** The pod has it, but Kubernetes, the frontend or the operator doesn't agree that it serves. */
    | "unserved"
    | "unreachable";
  version?: string;
}

export interface ModelOverview {
  name: string;
  modelName: string;
  baseModelName: string;
  modelType: string;
  /** These two are what the counts are for. A secret source is left out. */
  source?: string;
  version?: string;
  /** Whether every pod that should serve it does, and nothing is left to set right. */
  ready: boolean;
  readyEndpoints: number;
  desiredEndpoints: number;
  totalEndpoints: number;
  pods: Record<string, Copy>;
  drift: string[];
  lastError?: Warning;
}

export interface PodOverview {
  name: string;
  baseModelName: string;
  role: Role;
  node?: string;
  traffic: "serving" | "draining" | "warming" | "unready";
  /** Why it can't be asked, or can't start. */
  error?: string;
  /** What it holds that no DynamoModel accounts for. */
  unmanaged: string[];
}

export interface Overview {
  ready: boolean;
  models: ModelOverview[];
  pods: PodOverview[];
}

function copyOn(
  { endpoint, listed, mark }: PodView,
  survey: Survey,
  wanted: string,
  isRecorded: boolean,
): Copy {
  const isReady = survey.endpoints.some(({ pod, ready }) => pod === endpoint.pod && ready);
  const isAmiss = survey.findings.some(({ subject }) => subject === endpoint.pod);
  const version = listed && mark?.start === endpoint.start ? mark?.version : undefined;
  if (listed === undefined) return { state: "unreachable" };
  if (!listed) return { state: isAmiss ? "missing" : "unplaced" };
  if (isReady) return { state: isAmiss ? "surplus" : "ok", version };
  return { state: !isRecorded || version === wanted ? "unserved" : mark ? "stale" : "foreign", version };
}

type Findings = Omit<ModelOverview, "name" | "modelName" | "baseModelName" | "modelType" | "lastError">;

async function findingsOn(site: Site, object: ModelObject): Promise<Findings> {
  const model = { ...modelIn(object), operator: isOperators(object) };
  const { survey, source, drift, rolledBack } = await inspect(site, model, object, { backup: [] });
  const entry = entryOf(recordOf(object), model.modelName);
  const version = rolledBack ? entry?.proven?.version : model.source && versionOf(model.source);
  const copies = version
    ? (
        await askPods(site.fleet, model.baseModelName, model.modelName, ({ pod }) =>
          markOf(entry?.pods ?? {}, pod),
        )
      ).views.map((view) => [view.endpoint.pod, copyOn(view, survey, version, !model.operator)] as const)
    : survey.endpoints.map(({ pod, ready }) => [pod, { state: ready ? "ok" : "unserved" }] as const);
  return {
    // Until a stack's first rollout has begun, nothing says whether its source is a secret.
    source: model.sourceIsSecret || (model.owner && !recordOf(object).order) ? undefined : source,
    version,
    ready: survey.serving && drift.length === 0,
    readyEndpoints: survey.ready,
    desiredEndpoints: survey.desired,
    totalEndpoints: survey.endpoints.length,
    pods: Object.fromEntries<Copy>(copies),
    drift,
  };
}

async function modelOverview(site: Site, object: ModelObject, warning?: Warning): Promise<ModelOverview> {
  const { modelName, baseModelName, modelType } = object.spec;
  // One object that can't be read hides no other.
  const findings = await findingsOn(site, object).catch((error: unknown): Findings => {
    if (!(error instanceof UserError) || error instanceof ApiError) throw error;
    return {
      ready: false,
      readyEndpoints: 0,
      desiredEndpoints: 0,
      totalEndpoints: 0,
      pods: {},
      drift: [error.message],
    };
  });
  // Events last only an hour.
  const rollback = object.status?.conditions.find(({ type }) => type === "RolledBack");
  const lastError = rollback ? { at: rollback.lastTransitionTime, message: rollback.message } : warning;
  return { name: object.metadata.name, modelName, baseModelName, modelType, ...findings, lastError };
}

function trafficOn({ traffic, warming, routed }: Endpoint): PodOverview["traffic"] {
  return traffic === draining ? "draining" : warming ? "warming" : routed ? "serving" : "unready";
}

async function podsOf(
  { fleet }: Site,
  baseModelName: string,
  objects: ModelObject[],
): Promise<PodOverview[]> {
  const managed = objects.flatMap((object) => [
    object.spec.modelName,
    ...entriesIn(object).map(({ name }) => name),
  ]);
  const hasAdapters = objects.some(({ spec }) => spec.modelType === "lora");
  const { endpoints, stuck } = await fleet.discover(baseModelName);
  const running = endpoints.map(async (endpoint): Promise<PodOverview> => {
    const { pod: name, role, node, fault, start } = endpoint;
    const pod = {
      name,
      baseModelName,
      role,
      node,
      traffic: trafficOn(endpoint),
      error: fault?.message,
      unmanaged: [],
    };
    if (start === undefined) return { ...pod, error: pod.error ?? "its container isn't running" };
    try {
      const held = hasAdapters ? [...(await fleet.list(endpoint)).keys()] : [];
      return { ...pod, unmanaged: held.filter((name) => !managed.includes(name)).sort() };
    } catch (error) {
      if (!(error instanceof WorkerError)) throw error;
      return { ...pod, error: pod.error ?? error.message };
    }
  });
  return [
    ...(await Promise.all(running)),
    ...stuck.map(({ name, role, fault }): PodOverview => ({
      name,
      baseModelName,
      role,
      traffic: "unready",
      error: fault.message,
      unmanaged: [],
    })),
  ];
}

/** Asks each pod once, and changes nothing. With `names`, only about those objects. */
export async function overviewOf(
  cluster: Cluster,
  warnings: ReadonlyMap<string, Warning>,
  names: string[] = [],
): Promise<Overview> {
  const { fleet, store } = cluster;
  // A pod that was silent last time gets another chance, and the objects' status is no evidence.
  const glance = new Glance({
    ...cluster,
    fleet: { ...fleet, silent: new Map() },
    store: { ...store, keepsNoStatus: true },
  });
  const site = siteOf(glance.cluster);
  const all = await site.store.list();
  const unknown = names.find((name) => !all.some(({ metadata }) => metadata.name === name));
  if (unknown !== undefined) {
    const known = nameSome(all.map(({ metadata }) => metadata.name)) || "none";
    throw new UserError(`There is no DynamoModel "${unknown}" in the namespace. It has: ${known}.`);
  }
  const chosen = all.filter(({ metadata }) => names.length === 0 || names.includes(metadata.name));
  const models = await Promise.all(
    chosen.map((object) => modelOverview(site, object, warnings.get(object.metadata.uid))),
  );
  const bases = new Set(
    models
      .filter(({ totalEndpoints, desiredEndpoints }) => totalEndpoints + desiredEndpoints > 0)
      .map(({ baseModelName }) => baseModelName),
  );
  const pods = await Promise.all(
    [...bases].map((base) =>
      podsOf(
        site,
        base,
        all.filter(({ spec }) => spec.baseModelName === base),
      ),
    ),
  );
  return { ready: models.every(({ ready }) => ready), models, pods: pods.flat() };
}
