import type { LeaseStore } from "../../cluster/leases.ts";
import type { ModelObject, ModelStore } from "../../cluster/models.ts";
import { withLease } from "../lease.ts";
import type { Placement } from "../plan.ts";
import { entriesIn, type Entry } from "../record.ts";

const leaseName = "pulumi-dynamo-placement";

/** The pods of each adapter of one base model. Undefined for one that is on all. */
export type Placements = Map<string, Entry["placed"]>;

export interface Choice {
  baseModelName: string;
  name: string;
  replicas: number;
  choose(taken: Placements): Placement;
  save(pods: string[]): Promise<void>;
}

function placementsIn(objects: ModelObject[], baseModelName: string): Placements {
  const entries = objects.filter(({ spec }) => spec.baseModelName === baseModelName).flatMap(entriesIn);
  return new Map(entries.map(({ name, placed }) => [name, placed]));
}

/** Makes a namespace's choices one at a time, so that each sees all before it. */
export class Placer {
  readonly #records: { store: ModelStore; leases: LeaseStore } | undefined;
  /** Choices that no record has: those of a preview, and all on Docker. */
  readonly #unrecorded = new Map<string, Placements>();
  #waiting: (Choice & PromiseWithResolvers<Placement>)[] = [];
  #last = Promise.resolve();

  constructor(records?: { store: ModelStore; leases: LeaseStore }) {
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

  /** All that have come by the time the Lease is ours share it, and one list. */
  async #decideWaiting({ store, leases }: { store: ModelStore; leases: LeaseStore }): Promise<void> {
    let batch: (Choice & PromiseWithResolvers<Placement>)[] | undefined;
    try {
      const answers = await withLease(leases, leaseName, async () => {
        const objects = await store.list();
        batch = this.#waiting.splice(0);
        const saves = [...Map.groupBy(batch, ({ baseModelName }) => baseModelName)].flatMap(
          ([base, requests]) => {
            const taken = placementsIn(objects, base);
            return requests.map((request) => {
              const placement = request.choose(taken);
              taken.set(request.name, { replicas: request.replicas, pods: placement.pods });
              return request.save(placement.pods).then(
                () => () => request.resolve(placement),
                (error: unknown) => () => request.reject(error),
              );
            });
          },
        );
        return Promise.all(saves);
      });
      for (const answer of answers) answer();
    } catch (error) {
      for (const { reject } of batch ?? this.#waiting.splice(0)) reject(error);
    }
  }
}
