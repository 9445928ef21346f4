import type { Cluster } from "../../core/cluster/cluster.ts";
import type { ModelObject } from "../../core/cluster/models.ts";
import { baseModelHash } from "../../core/names.ts";
import { isOperators, isStacks } from "../../core/rollout/from-object.ts";
import { siteOf } from "../../core/rollout/model.ts";
import { entriesIn } from "../../core/rollout/record.ts";
import { sleep } from "../../core/time.ts";
import type { Context } from "./context.ts";
import type { GateCall } from "./gates.ts";
import { unloadDeleted } from "./jobs.ts";
import { sparingWorkers } from "./suspects.ts";
import { logFor, withLoadsMeasured, type Telemetry } from "./telemetry.ts";
import { Turns } from "./turns.ts";
import { Ward } from "./ward.ts";

const tickMs = 50;

export interface KeeperParts {
  /** Stays the same when its container restarts, so that it needn't wait for its own claims to lapse. */
  id: string;
  cluster: Cluster;
  callGate: GateCall;
  telemetry: Telemetry;
}

/** Keeps a namespace's pods holding its adapters. It is told what changes, and looks by itself on a slow timer. */
export class Keeper {
  readonly #context: Context;
  readonly #objects = new Map<string, ModelObject>();
  readonly #wards = new Map<string, Ward>();
  /** By name, the unloads of deleted objects. A new object of that name waits for it. */
  readonly #farewells = new Map<string, Promise<void>>();

  constructor({ id, cluster: { fleet, store, ...rest }, callGate, telemetry }: KeeperParts) {
    const cluster = {
      ...rest,
      fleet: sparingWorkers(withLoadsMeasured(fleet, telemetry)),
      store: { ...store, keeperId: id },
    };
    this.#context = { cluster, callGate, telemetry, turns: new Turns(cluster) };
  }

  noteModel(object: ModelObject, isGone: boolean): void {
    const { name } = object.metadata;
    const before = this.#objects.get(name);
    // Only upstream's CRD lets an object change its base model.
    if (before && before.spec.baseModelName !== object.spec.baseModelName) this.noteModel(before, true);
    if (isGone) this.#objects.delete(name);
    else this.#objects.set(name, object);
    if (isGone || !this.#farewells.has(name))
      this.#wardOf(object.spec.baseModelName).noteModel(object, isGone);
    // A stack unloads its own, and puts back an object that was deleted by hand.
    if (isGone && !isStacks(object) && !isOperators(object) && entriesIn(object).length > 0)
      this.#bidFarewell(object);
  }

  /** A pod says which base model it serves. An EndpointSlice has only the hash. */
  noteWorkers(hash: string | undefined, baseModelName?: string): void {
    if (baseModelName !== undefined) this.#wardOf(baseModelName);
    for (const [name, ward] of this.#wards) if (baseModelHash(name) === hash) ward.notePods();
  }

  /** Until `signal` aborts, and then until its turns have let go of their claims. */
  async run(signal: AbortSignal): Promise<void> {
    const { turns } = this.#context;
    while (!signal.aborted) {
      const hasFreed = turns.review(this.#objects);
      for (const [baseModelName, ward] of this.#wards) {
        if (hasFreed) ward.reconsider();
        if (ward.isEmpty && this.#wards.delete(baseModelName)) ward.drop();
        else ward.tick();
      }
      await sleep(tickMs, signal);
    }
    const reviews = setInterval(() => turns.review(this.#objects), tickMs);
    await Promise.all([turns.end(), ...this.#farewells.values()]);
    clearInterval(reviews);
    for (const ward of this.#wards.values()) ward.drop();
  }

  #wardOf(baseModelName: string): Ward {
    const ward = this.#wards.get(baseModelName) ?? new Ward(this.#context, baseModelName);
    this.#wards.set(baseModelName, ward);
    return ward;
  }

  #bidFarewell(object: ModelObject): void {
    const { cluster, turns, telemetry } = this.#context;
    const { name: model } = object.metadata;
    const unload = async (): Promise<void> => {
      while (turns.has(model)) await sleep(tickMs);
      await unloadDeleted(siteOf(cluster), object, logFor(telemetry, model));
    };
    const farewell = (this.#farewells.get(model) ?? Promise.resolve())
      .then(unload)
      .catch((error: unknown) => telemetry.fail(error, { model }))
      .then(() => {
        if (this.#farewells.get(model) !== farewell) return;
        this.#farewells.delete(model);
        const successor = this.#objects.get(model);
        if (successor) this.noteModel(successor, false);
      });
    this.#farewells.set(model, farewell);
  }
}
