import { randomUUID } from "node:crypto";
import { unlessRefused } from "../../cluster/api.ts";
import type { LeaseStore } from "../../cluster/leases.ts";
import type { ModelObject, ModelStore } from "../../cluster/models.ts";
import { isHeld, withLease } from "../lease.ts";
import type { Placement } from "../plan.ts";
import { entriesIn, type Entry } from "../record.ts";

const leaseName = "pulumi-dynamo-placement";
/** Adapters on all pods come and go without the Lease. They weigh on all alike, so only a cap needs them at once. */
export const lookLifetimeMs = 10_000;
/** With fewer, a list for each choice is cheap, and no Lease need stay. */
export const manyModels = 50;

/** The pods of each adapter of one base model. Undefined for one that is on all. */
export type Placements = Map<string, Entry["placed"]>;

export interface Choice {
  baseModelName: string;
  name: string;
  replicas: number;
  isCapped?: boolean;
  choose(taken: Placements): Placement;
  save(pods: string[]): Promise<void>;
}

type Request = Choice & PromiseWithResolvers<Placement>;
type Records = { store: ModelStore; leases: LeaseStore };

/**
 * The records as they were listed, with this process's choices since. A list of hundreds of models is heavy work for
 * the API server, so one serves for as long as the Lease still has its mark: no one else has chosen meanwhile.
 */
interface Look {
  /** Undefined for one that serves once. */
  mark: string | undefined;
  at: number;
  placements: Map<string, Placements>;
}

async function lookAt(store: ModelStore): Promise<Look> {
  const objects = await store.list();
  const bases = new Set(objects.map(({ spec }) => spec.baseModelName));
  const placements = new Map([...bases].map((base) => [base, placementsIn(objects, base)]));
  // A keeper's choices are too far apart to gain by it.
  const isWorthKeeping = objects.length >= manyModels && store.keeperId === undefined;
  return { mark: isWorthKeeping ? randomUUID() : undefined, at: Date.now(), placements };
}

function placementsIn(objects: ModelObject[], baseModelName: string): Placements {
  const entries = objects.filter(({ spec }) => spec.baseModelName === baseModelName).flatMap(entriesIn);
  return new Map(entries.map(({ name, placed }) => [name, placed]));
}

/** Makes a namespace's choices one at a time, so that each sees all before it. */
export class Placer {
  readonly #records: Records | undefined;
  /** Choices that no record has: those of a preview, and all on Docker. */
  readonly #unrecorded = new Map<string, Placements>();
  #waiting: Request[] = [];
  #lastLook: Look | undefined;
  #last = Promise.resolve();

  constructor(records?: Records) {
    this.#records = records;
  }

  async taken(baseModelName: string, maxAgeMs?: number): Promise<Placements> {
    return placementsIn((await this.#records?.store.list(maxAgeMs)) ?? [], baseModelName);
  }

  /** Remembered by this process alone. */
  async suppose({ baseModelName, name, replicas, choose }: Omit<Choice, "save">): Promise<Placement> {
    const recorded = await this.taken(baseModelName);
    const own: Placements = this.#unrecorded.get(baseModelName) ?? new Map<string, Entry["placed"]>();
    const placement = choose(new Map([...recorded, ...own]));
    this.#unrecorded.set(baseModelName, own.set(name, { replicas, pods: placement.pods }));
    return placement;
  }

  /** Saved before it is given. */
  async decide(choice: Choice): Promise<Placement> {
    const records = this.#records;
    if (!records) return this.suppose(choice);
    const request = { ...choice, ...Promise.withResolvers<Placement>() };
    if (this.#waiting.push(request) === 1) this.#last = this.#last.then(() => this.#decideWaiting(records));
    return request.promise;
  }

  /** For a model that goes. It leaves no Lease behind, and no run then counts on the seats that it had. */
  async forget(): Promise<void> {
    const lease = await this.#records?.leases.get(leaseName).catch(unlessRefused);
    if (lease && !isHeld(lease)) await this.#records?.leases.remove(leaseName, lease).catch(unlessRefused);
  }

  /** All that have come by the time the Lease is ours share it. */
  async #decideWaiting({ store, leases }: Records): Promise<void> {
    let batch: Request[] | undefined;
    try {
      const answers = await withLease(leases, leaseName, async (held) => {
        const last = this.#lastLook;
        const isCurrent = last && held.note === last.mark && Date.now() - last.at < lookLifetimeMs;
        // A cap turns a seat that has since been freed into an error.
        const look =
          isCurrent && !this.#waiting.some(({ isCapped }) => isCapped) ? last : await lookAt(store);
        batch = this.#waiting.splice(0);
        if (held.note !== look.mark) await held.write(look.mark);
        this.#lastLook = look.mark === undefined ? undefined : look;
        return Promise.all(batch.map((request) => this.#answer(request, look)));
      });
      for (const answer of answers) answer();
    } catch (error) {
      this.#lastLook = undefined;
      for (const { reject } of batch ?? this.#waiting.splice(0)) reject(error);
    }
  }

  /** Gives what tells the caller, once the Lease is free again. */
  #answer(request: Request, { placements }: Look): Promise<() => void> {
    const { baseModelName, name, replicas } = request;
    const taken: Placements = placements.get(baseModelName) ?? new Map<string, Entry["placed"]>();
    const placement = request.choose(taken);
    placements.set(baseModelName, taken.set(name, { replicas, pods: placement.pods }));
    return request.save(placement.pods).then(
      () => () => request.resolve(placement),
      (error: unknown) => {
        this.#lastLook = undefined;
        return () => request.reject(error);
      },
    );
  }
}
