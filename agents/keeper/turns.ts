import type { Cluster } from "../../core/cluster/cluster.ts";
import type { ModelObject, ModelStore } from "../../core/cluster/models.ts";
import { limitByKey } from "../../core/limit-by-key.ts";
import { keys } from "../../core/names.ts";
import { isOperators } from "../../core/rollout/from-object.ts";
import { siteOf, type Site } from "../../core/rollout/model.ts";
import { recordOfOther } from "../../core/rollout/record.ts";
import { sleep } from "../../core/time.ts";

/** Enough to keep a worker busy. A claim is held only from the start of its turn, so few are held at once. */
const turnsPerBase = 12;
/** A turn that takes longer makes way for the next, so that a slow adapter delays no other. */
const longestLeadMs = 2000;
/** A load that is cut short has to be undone with a drain, so a repair is given time to end by itself. */
const repairGraceMs = 10_000;
/** For a run that has asked for a claim to get it. */
const standAsideMs = 3000;

/** Ends a turn whose object is no longer the keeper's to work on. It is no failure. */
export class Superseded extends Error {}

export interface Job {
  /** As it was when the job was found necessary. */
  object: ModelObject;
  /** Whether it ends soon by itself. */
  isBrief: boolean;
  run(site: Site): Promise<void>;
}

interface Turn extends Job {
  isStopped: boolean;
  unwantedSince?: number;
  ended: Promise<void>;
}

function wantsTheSame(a: ModelObject, b: ModelObject | undefined): b is ModelObject {
  return (
    a.metadata.uid === b?.metadata.uid &&
    a.metadata.generation === b.metadata.generation &&
    a.metadata.annotations[keys.rollout] === b.metadata.annotations[keys.rollout] &&
    !isOperators(b)
  );
}

/** The first claim holds only if the object is still as it was judged: a run may have retired it in between. */
function guarded(store: ModelStore, judged: ModelObject): ModelStore {
  const { name, uid, annotations, generation } = judged.metadata;
  let hasClaimed = false;
  return {
    ...store,
    async get(asked) {
      const live = await store.get(asked);
      if (asked !== name) return live;
      const isAsJudged =
        wantsTheSame(judged, live) && live.metadata.annotations[keys.record] === annotations[keys.record];
      if (hasClaimed ? live?.metadata.uid !== uid : !isAsJudged) throw new Superseded();
      return live;
    },
    async annotate(object, key, value) {
      const changed = await store.annotate(object, key, value);
      hasClaimed ||= changed?.metadata.uid === uid;
      return changed;
    },
    writeStatus: async (object, status) =>
      object.metadata.generation === generation ? store.writeStatus(object, status, true) : undefined,
  };
}

/** The keeper's work on models: one job at a time for each, which gives way to Pulumi's runs. */
export class Turns {
  readonly #cluster: Cluster;
  readonly #turns = new Map<string, Turn>();
  readonly #asideUntil = new Map<string, number>();
  readonly #inOrder = limitByKey(turnsPerBase);
  /** What a run remembers, such as a swap that lost a pod, the keeper does until it is next idle. */
  #site: Site | undefined;
  #isEnding = false;

  constructor(cluster: Cluster) {
    this.#cluster = cluster;
  }

  has(name: string): boolean {
    return this.#turns.has(name) || this.#asideUntil.has(name);
  }

  /** Rejects with what the job throws. */
  async take(job: Job): Promise<void> {
    const { metadata, spec } = job.object;
    const { promise: ended, resolve } = Promise.withResolvers<undefined>();
    const turn = { ...job, isStopped: false, ended };
    this.#turns.set(metadata.name, turn);
    try {
      const { work } = await this.#inOrder(spec.baseModelName, async () => {
        const [work, done] = [this.#run(turn), new AbortController()];
        void work.catch(() => undefined).finally(() => done.abort());
        await sleep(longestLeadMs, done.signal);
        return { work };
      });
      await work;
    } finally {
      this.#turns.delete(metadata.name);
      if (this.#turns.size === 0) this.#site = undefined;
      resolve(undefined);
    }
  }

  /** Stops the turns that are in a run's way, or whose objects have changed. True if a model has become free. */
  review(objects: ReadonlyMap<string, ModelObject>): boolean {
    const [now, waiting] = [Date.now(), this.#asideUntil.size];
    for (const [name, until] of this.#asideUntil) if (now >= until) this.#asideUntil.delete(name);
    const hasFreed = this.#asideUntil.size < waiting;
    for (const [name, turn] of this.#turns) {
      const live = objects.get(name);
      const isAskedFor = wantsTheSame(turn.object, live) && recordOfOther(live).claim?.isAskedFor === true;
      if (isAskedFor) this.#asideUntil.set(name, now + standAsideMs);
      if (isAskedFor || this.#isEnding || !wantsTheSame(turn.object, live)) turn.unwantedSince ??= now;
      turn.isStopped ||= now >= (turn.unwantedSince ?? Infinity) + (turn.isBrief ? repairGraceMs : 0);
    }
    return hasFreed;
  }

  /** Begins no more, and resolves when all have let go. `review` must go on being called. */
  async end(): Promise<void> {
    this.#isEnding = true;
    await Promise.all([...this.#turns.values()].map(({ ended }) => ended));
  }

  async #run(turn: Turn): Promise<void> {
    if (this.#isEnding) throw new Superseded();
    // What was out of reach before the keeper last rested may be back.
    const site = (this.#site ??= siteOf({
      ...this.#cluster,
      fleet: { ...this.#cluster.fleet, silent: new Map() },
    }));
    // Every wait of the engine looks for the pods at least once a second.
    const discover: Site["fleet"]["discover"] = (...args) =>
      turn.isStopped ? Promise.reject(new Superseded()) : site.fleet.discover(...args);
    await turn.run({ ...site, fleet: { ...site.fleet, discover }, store: guarded(site.store, turn.object) });
  }
}
