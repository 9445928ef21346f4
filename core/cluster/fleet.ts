import pLimit from "p-limit";
import { limitByKey } from "../limit-by-key.ts";
import type { Verify } from "../spec/verify.ts";
import type { KubeApi } from "./api.ts";
import { discover, type Discovery, type Endpoint } from "./discovery.ts";
import { complete, findFrontends, listServed, type Entrance } from "./entrances.ts";
import type { Route } from "./reach.ts";
import { withApiKeys } from "./server-pods.ts";
import { SharedCalls } from "./shared-calls.ts";
import { WorkerClient, type Listing } from "./worker.ts";

/**
 * What we have done to one pod under one adapter name. Dynamo never reveals a source, so this is the only
 * evidence of it. That a mark exists at all makes the name ours on that pod.
 */
export interface Mark {
  /** The container start that it speaks of. */
  start: string;
  /** The version that the pod holds if it lists the name. Undefined when that could be anything. */
  version?: string;
  /** Written before the load, whose outcome was never seen. */
  pending?: boolean;
}

/** The worker pods of one namespace, as all the models of one run share them. */
export interface Fleet extends Pick<WorkerClient, "load" | "unload"> {
  /** With `maxAgeMs`, an answer that another model has asked for so recently will do. */
  discover(baseModelName: string, maxAgeMs?: number): Promise<Discovery>;
  list(endpoint: Endpoint, maxAgeMs?: number): Promise<Listing>;
  frontends(): Promise<Entrance[]>;
  served(entrance: Entrance): Promise<string[]>;
  complete(entrance: Entrance, model: string, verify: Verify): Promise<string>;
  /** Where the pods keep the records themselves: what one's last list said is ours. It beats any mark. */
  marksOn?(endpoint: Endpoint): Map<string, Mark>;
  /** The container starts and frontends that have let a question time out, with their error. Asking again is a waste. */
  readonly silent: Map<string, string>;
  /** Container starts that a rollout has waited for in vain, with their error. No later one waits for them. */
  readonly hung: Map<string, string>;
}

// The API server doesn't throttle proxied calls, and a worker loads one adapter at a time anyway.
export const changesPerPod = 4;
const changesInAll = 128;
/** While several adapters are changing, more questions are sure to follow, and one answer can serve them all. */
const beatMs = 300;
/** The adapters that one beat has confirmed go on to the frontend within this time of each other. */
const gatheringMs = 20;
const busyMs = 1000;
/** How old an answer may be for a name that no pod has had yet. */
export const recentMs = 3000;
const frontendsAgeMs = 1000;

export function connectFleet(api: KubeApi, namespace: string, route: Route): Fleet {
  const discoveries = new SharedCalls<Discovery>();
  const frontends = new SharedCalls<Entrance[]>();
  return fleetOf(withApiKeys(route, api, namespace), {
    discover: (base, maxAgeMs) => discoveries.run(base, () => discover(api, namespace, base), maxAgeMs),
    frontends: () => frontends.run(namespace, () => findFrontends(api, namespace), frontendsAgeMs),
  });
}

export function fleetOf(route: Route, finders: Pick<Fleet, "discover" | "frontends">): Fleet {
  const worker = new WorkerClient(route);
  let lastChange: { name: string; at: number } | undefined;
  let busyUntil = 0;
  const isBusy = (): boolean => Date.now() < busyUntil;
  // On one beat for all the pods, since an adapter waits for the last of them.
  const lists = new SharedCalls<Listing>(() => (isBusy() ? beatMs - (Date.now() % beatMs) : 0));
  const servedLists = new SharedCalls<string[]>(() => (isBusy() ? gatheringMs : 0));
  const limitInAll = pLimit(changesInAll);
  const limitOnPod = limitByKey(changesPerPod);
  const keyOf = ({ pod, start }: Endpoint): string => `${pod} ${start ?? ""}`;

  function bounded<T>(endpoint: Endpoint, name: string, call: () => Promise<T>): Promise<T> {
    const at = Date.now();
    if (lastChange && lastChange.name !== name && at - lastChange.at < busyMs) busyUntil = at + busyMs;
    lastChange = { name, at };
    return limitOnPod(keyOf(endpoint), () => limitInAll(call));
  }

  return {
    ...finders,
    served: (entrance) => servedLists.run(entrance.pod, () => listServed(route, entrance)),
    complete: (entrance, model, verify) => complete(route, entrance, model, verify),
    list: (endpoint, maxAgeMs) => lists.run(keyOf(endpoint), () => worker.list(endpoint), maxAgeMs),
    load: (endpoint, name, uri, signal) =>
      bounded(endpoint, name, () => worker.load(endpoint, name, uri, signal)),
    unload: (endpoint, name, signal) => bounded(endpoint, name, () => worker.unload(endpoint, name, signal)),
    silent: new Map(),
    hung: new Map(),
  };
}
