import { setImmediate } from "node:timers/promises";
import { isDeepStrictEqual } from "node:util";
import { vi } from "vitest";
import { WorkerError } from "../../core/cluster/worker-errors.ts";
import { siteOf } from "../../core/rollout/model.ts";
import { sleep } from "../../core/time.ts";
import { Pod } from "./world-pod.ts";

// A stand-in for a namespace, in memory and on a fake clock, for trying the rollout engine on many orders of events.

export function endpoint(pod: string, fields = {}) {
  return {
    pod,
    address: `http://${pod}`,
    ready: true,
    start: "s0",
    starting: false,
    outdated: false,
    role: "decode",
    fault: undefined,
    routed: true,
    ...fields,
  };
}

/** Runs `work` to its end, skipping the clock ahead whenever everything waits. */
export async function onFakeClock<T>(work: () => Promise<T>) {
  vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout", "setInterval", "clearInterval", "Date"] });
  try {
    let isDone = false;
    const result = work().finally(() => (isDone = true));
    result.catch(() => undefined);
    for (await setImmediate(); !isDone; await setImmediate()) vi.advanceTimersToNextTimer();
    return await result;
  } finally {
    vi.useRealTimers();
  }
}

/** How late the frontend learns of a change. */
const lagMs = 1000;

export class World {
  pods: Pod[];
  objects = new Map();
  events: string[] = [];
  leases = new Map();
  /** The adapters that have a Service. */
  services = new Set();
  /** How many pods of each role the workloads want. Default: as many as there are. */
  expected: object | undefined;
  /** How long the frontend lists a model before it can serve it. */
  servesAfterMs = 0;
  /** Whether new pods have a gate. */
  hasGates = false;
  /** The pods after each change. */
  history = [];
  #versions = 0;
  #podsMade = 0;

  constructor(pods: number) {
    this.pods = [];
    this.addPods(pods);
  }

  addPods(count: number) {
    for (let made = 0; made < count; made++)
      this.pods.push(new Pod(`pod-${this.#podsMade++}`, () => this.note(), this.hasGates));
    this.note();
  }

  makeServers() {
    for (const pod of this.pods) pod.labels ??= {};
  }

  /** A rolling update: a new pod comes, and half a minute later an old one goes. */
  async roll() {
    const old = [...this.pods];
    this.expected = { decode: old.length };
    for (const pod of old) pod.fields = { outdated: true };
    for (const pod of old) {
      this.addPods(1);
      if (pod.labels) this.makeServers();
      await sleep(30_000);
      this.pods.splice(this.pods.indexOf(pod), 1);
      this.note();
    }
  }

  note() {
    const pods = this.pods.map(({ name, announced, weights, traffic }) => ({
      name,
      announced,
      weights: new Map(weights),
      traffic,
    }));
    this.history.push({ at: Date.now(), pods });
  }

  /** The pods as the frontend knows them. */
  #seenAt(time: number) {
    return (this.history.findLast(({ at }) => at <= time - lagMs) ?? this.history[0]).pods;
  }

  /** Every answer that a client can have got since then: the weights that gave it, or an error's status. */
  answers(name: string, since: number) {
    const moments = [since, ...this.history.flatMap(({ at }) => [at, at + lagMs])].filter(
      (at) => at >= since && at <= Date.now(),
    );
    const all = [...new Set(moments)].flatMap((moment) => {
      const { pods } = this.history.findLast(({ at }) => at <= moment);
      const routes = this.#seenAt(moment).filter(({ announced }) => announced.includes(name));
      const weightsOn = (route) => pods.find((pod) => pod.name === route.name)?.weights.get(name);
      return routes.length === 0
        ? [404]
        : routes.map((route) => (name === "base" ? name : (weightsOn(route) ?? 400)));
    });
    return [...new Set(all)].sort();
  }

  get mostOutAtOnce() {
    return Math.max(
      ...this.history.map(({ pods }) => pods.filter(({ traffic }) => traffic === "draining").length),
    );
  }

  /** The pods in the order that they were taken out of traffic. */
  get drains() {
    return this.history.flatMap(({ pods }, index) => {
      const wasOut = ({ name }) =>
        this.history[index - 1].pods.find((pod) => pod.name === name).traffic === "draining";
      return pods.filter((pod) => pod.traffic === "draining" && !wasOut(pod)).map(({ name }) => name);
    });
  }

  /** The weights that each pod serves under a name. */
  held(name: string) {
    return this.pods.map((pod) => pod.weights.get(name));
  }

  /** Creates or updates a model's object, as Pulumi would before its rollout. */
  declare({ name, owner, modelName, baseModelName, modelType, source, ...model }) {
    const version = String(++this.#versions);
    const made = { name, uid: version, generation: 1, creationTimestamp: version.padStart(6, "0") };
    const old = this.objects.get(name) ?? {
      metadata: { ...made, annotations: { "pulumi-dynamo/owner": owner } },
    };
    const spec = { modelName, baseModelName, modelType, source: { uri: source } };
    const { replicas, minReady, adopt, verify, timeoutMs } = model;
    const settings = JSON.stringify({ replicas, minReady, adopt, verify, timeout: `${timeoutMs / 1000}s` });
    const metadata = {
      ...old.metadata,
      resourceVersion: version,
      generation:
        old.metadata.generation + Number(old.spec !== undefined && !isDeepStrictEqual(old.spec, spec)),
      annotations: { ...old.metadata.annotations, "pulumi-dynamo/rollout": settings },
    };
    this.objects.set(name, { ...old, metadata, spec });
    return this.objects.get(name);
  }

  site(end?: number | (() => boolean)) {
    return siteOf(this.cluster(end));
  }

  /** What one process sees. After so many calls, or once `end` says so, it is dead and nothing that it does arrives. */
  cluster(end: number | (() => boolean) = Infinity) {
    let callsToLive = typeof end === "number" ? end : Infinity;
    const mortal = (calls) =>
      Object.fromEntries(
        Object.entries(calls).map(([name, call]) => [
          name,
          async (...args) => {
            if (typeof end === "function" && end()) callsToLive = 0;
            if (--callsToLive < 0) throw new Error("killed");
            const result = await call(...args);
            if (callsToLive < 0) throw new Error("killed");
            return result;
          },
        ]),
      );
    const podOf = ({ pod }) => this.pods.find(({ name }) => name === pod);
    const store = (object, fields) => {
      const metadata = { ...object.metadata, ...fields.metadata, resourceVersion: String(++this.#versions) };
      return this.objects.set(metadata.name, { ...object, ...fields, metadata }).get(metadata.name);
    };
    const served = () => [...new Set(this.#seenAt(Date.now()).flatMap(({ announced }) => announced))];
    return {
      fleet: {
        silent: new Map(),
        hung: new Map(),
        ...mortal({
          discover: () => ({
            endpoints: this.pods.map(
              ({ name, starts, role, node, traffic, isStarting, isWarming, labels, fields }) =>
                endpoint(name, {
                  start: `${name.replace("-", "")}s${starts}`,
                  role,
                  node,
                  scope: "graph",
                  traffic,
                  routed: traffic !== "draining" && !isStarting && !isWarming,
                  warming: isWarming,
                  starting: isStarting,
                  ready: !isStarting && !isWarming,
                  ...(labels && {
                    scope: undefined,
                    traffic: undefined,
                    server: { hasSidecar: true, labels: { ...labels } },
                  }),
                  ...fields,
                }),
            ),
            services: ["workers"],
            expected:
              this.expected ??
              Object.fromEntries(
                [...Map.groupBy(this.pods, ({ role }) => role)].map(([role, pods]) => [role, pods.length]),
              ),
            complete: true,
            stuck: [],
            podNames: new Set(this.pods.map(({ name }) => name)),
          }),
          frontends: () => [{ pod: "frontend", start: "f", ready: true, scope: "graph" }],
          served,
          complete: (_at, name) => {
            const weights = name === "base" ? name : this.held(name).find(Boolean);
            const isKnown = this.#seenAt(Date.now() - this.servesAfterMs).some(({ announced }) =>
              announced.includes(name),
            );
            if (!weights || !isKnown) throw new WorkerError("answered 404");
            return `said by ${weights.includes("no-effect") ? "base" : weights}`;
          },
          list: (at) => podOf(at).list(),
          load: (at, name, uri, signal) => podOf(at).load(name, uri, signal),
          unload: (at, name, signal) => podOf(at).unload(name, signal),
        }),
      },
      store: mortal({
        get: (name) => this.objects.get(name),
        list: () => [...this.objects.values()],
        annotate: ({ metadata }, key, value) => {
          const live = this.objects.get(metadata.name);
          if (live?.metadata.resourceVersion !== metadata.resourceVersion) return undefined;
          return store(live, { metadata: { annotations: { ...metadata.annotations, [key]: value } } });
        },
        writeStatus: ({ metadata }, status, ifUnchanged) => {
          const live = this.objects.get(metadata.name);
          if (!live || (ifUnchanged && live.metadata.resourceVersion !== metadata.resourceVersion))
            return undefined;
          return store(live, { status });
        },
        recordEvent: (_object, { reason }) => this.events.push(reason),
      }),
      leases: mortal({
        get: (name) => this.leases.get(name),
        put: (name, next, previous) => {
          if (this.leases.get(name)?.resourceVersion !== previous?.resourceVersion) return undefined;
          return this.leases
            .set(name, { ...next, renewedAt: Date.now(), resourceVersion: String(++this.#versions) })
            .get(name);
        },
        remove: (name, { resourceVersion }) =>
          this.leases.get(name)?.resourceVersion === resourceVersion && this.leases.delete(name),
      }),
      traffic: mortal({
        label: (pod, key, value) => {
          const labelled = podOf({ pod });
          if (labelled?.labels) labelled.labels[key] = value ?? undefined;
          else if (labelled) labelled.traffic = value;
          this.note();
        },
        withdraw: (pod, name) => {
          const { announced, withdrawn } = podOf({ pod });
          withdrawn.add(name);
          this.note();
          return announced.includes(name);
        },
        hasService: (_base, name) => this.services.has(name),
        createService: (_base, name) => this.services.add(name),
      }),
    };
  }
}
