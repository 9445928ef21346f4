import pLimit from "p-limit";
import type { Discovery, Endpoint } from "../../core/cluster/discovery.ts";
import type { ModelObject } from "../../core/cluster/models.ts";
import { WorkerError } from "../../core/cluster/worker-errors.ts";
import { keys } from "../../core/names.ts";
import { claimOfOther } from "../../core/rollout/claim.ts";
import { Drains } from "../../core/rollout/drain/drains.ts";
import { isStacks } from "../../core/rollout/from-object.ts";
import type { Site } from "../../core/rollout/model.ts";
import type { Observation } from "../../core/rollout/observe.ts";
import { holdingOf } from "../../core/rollout/plan.ts";
import { recordOfOther } from "../../core/rollout/record.ts";
import { holdersAmong } from "./assignment.ts";
import { Charge } from "./charge.ts";
import { Chore } from "./chore.ts";
import type { Context } from "./context.ts";
import { Gates, type Lack } from "./gates.ts";
import { Listings, sweepMs } from "./listings.ts";
import { publish } from "./publish.ts";
import { snapshot } from "./snapshot.ts";

const statusWritesAtOnce = 4;
/** A run that writes one record is likely to write more, and to look at the pods after each would slow it down. */
const calmAfterMs = 3000;

/** A stack's new adapter, with which the keeper has nothing to do until the run has written its record. */
const awaitsRun = (object: ModelObject): boolean =>
  object.spec.modelType === "lora" && isStacks(object) && !(keys.record in object.metadata.annotations);

function noteLacks(lacks: Lack[], charge: Charge, { plans, goal }: Observation): void {
  for (const view of plans.flatMap(({ targets }) => targets)) {
    const lack = lacks.find(({ endpoint }) => endpoint === view.endpoint);
    // In a swap either version serves, and a stranger's adapter under the name won't go away.
    const holding = holdingOf(view, { ...goal, keepsOtherVersions: true });
    if (lack && (holding === "absent" || holding === "other"))
      lack[charge.hasFailedOn(view) ? "failed" : "awaited"].push(goal.name);
  }
}

/** The pods and the models of one base model. Nothing here waits for a pod, so a hung one delays no other. */
export class Ward {
  readonly charges = new Map<string, Charge>();
  readonly #context: Context;
  readonly #baseModelName: string;
  readonly #listings: Listings;
  readonly #gates: Gates;
  readonly #chores: Record<"discover" | "judge" | "publish" | "mend", Chore>;
  #discovery: Discovery | undefined;
  #sweepAt = 0;
  #nextJobAt = Infinity;
  /** Set while a run is at work. */
  #calmAt: number | undefined;
  #haveObjectsChanged = true;

  constructor(context: Context, baseModelName: string) {
    this.#context = context;
    this.#baseModelName = baseModelName;
    const { cluster, callGate, telemetry } = context;
    const chore = (pauseMs: number, work: () => Promise<void>): Chore =>
      new Chore(pauseMs, work, (error) => telemetry.fail(error, { baseModel: baseModelName }));
    this.#chores = {
      discover: chore(100, () => this.#discover()),
      judge: chore(200, () => this.#judge()),
      publish: chore(1000, () => this.#publish()),
      // Puts back what a swap that was killed has left out of traffic.
      mend: chore(sweepMs, () => new Drains(cluster).mend(baseModelName)),
    };
    this.#listings = new Listings(cluster.fleet, () => this.reconsider());
    this.#gates = new Gates(callGate, telemetry);
  }

  get isEmpty(): boolean {
    return this.charges.size === 0 && this.#discovery?.podNames.size === 0 && this.#chores.discover.isIdle;
  }

  /** Takes it out of the metrics. */
  drop(): void {
    for (const charge of this.charges.values()) charge.drop();
    this.#context.telemetry.metrics.warming.remove({ base_model: this.#baseModelName });
  }

  notePods(): void {
    this.#chores.discover.ask();
  }

  noteModel(object: ModelObject, isGone: boolean): void {
    const { name, annotations, generation } = object.metadata;
    const known = this.charges.get(name);
    const isRunsWrite =
      !isGone &&
      (awaitsRun(object) || [known?.object, object].some((state) => state && this.#isWithRun(state)));
    if (isGone) {
      known?.drop();
      this.charges.delete(name);
    } else {
      const charge = known ?? new Charge(this.#context, object, () => this.reconsider());
      const before = known?.object.metadata;
      if (before?.generation !== generation || before.annotations[keys.record] !== annotations[keys.record])
        charge.changedAt = this.#listings.outdate();
      charge.see(object);
      this.charges.set(name, charge);
    }
    this.#haveObjectsChanged = true;
    if (isRunsWrite) this.#calmAt = Date.now() + calmAfterMs;
    else this.reconsider();
    // A run that has asked the keeper to do the work is waiting for it.
    if (!isGone && recordOfOther(object).order?.request !== undefined) this.#calmAt &&= Date.now();
  }

  /** Whether a run has it, and does the work itself. */
  #isWithRun(object: ModelObject): boolean {
    const record = recordOfOther(object);
    return (
      claimOfOther(this.#context.cluster.store, record) !== undefined && record.order?.request === undefined
    );
  }

  reconsider(): void {
    this.#chores.judge.ask();
  }

  /** Begins whatever is due. */
  tick(): void {
    if (Date.now() >= this.#sweepAt) {
      this.#sweepAt = Date.now() + sweepMs;
      this.#chores.discover.ask();
      if (this.#hasAdapters()) this.#chores.mend.ask();
    }
    if (Date.now() >= this.#nextJobAt) this.reconsider();
    if (Date.now() >= (this.#calmAt ?? Infinity)) {
      this.#calmAt = undefined;
      this.reconsider();
    }
    this.#askDue();
    for (const chore of Object.values(this.#chores)) chore.tick();
  }

  #hasAdapters(): boolean {
    return [...this.charges.values()].some(({ assignment }) => assignment?.model.source !== undefined);
  }

  #podsToAsk(): Endpoint[] {
    const endpoints = this.#discovery?.endpoints ?? [];
    return this.#hasAdapters() ? endpoints : endpoints.filter(({ warming }) => warming);
  }

  #askDue(): void {
    this.#listings.askDue(this.#podsToAsk(), { heedsChanges: this.#calmAt === undefined });
  }

  async #discover(): Promise<void> {
    const { cluster, telemetry } = this.#context;
    // With the API server away the addresses go stale, and no gate may be held for loads that can't be recorded.
    this.#discovery = await cluster.fleet.discover(this.#baseModelName).catch((error: unknown) => {
      this.#discovery = undefined;
      throw error;
    });
    const warming = this.#discovery.endpoints.filter(({ warming }) => warming);
    telemetry.metrics.warming.set({ base_model: this.#baseModelName }, warming.length);
    this.#askDue();
    this.reconsider();
  }

  #look(discovery: Discovery): Site {
    const objects = [...this.charges.values()].map(({ object }) => object);
    if (this.#haveObjectsChanged) {
      const holders = holdersAmong(objects);
      for (const charge of this.charges.values()) charge.read(holders);
    }
    this.#haveObjectsChanged = false;
    return snapshot(this.#context.cluster, this.#listings.asFleet(), discovery, objects);
  }

  /** Tells whether a charge is free, and every pod had by now spoken since its record last changed. */
  #judgeable(): (charge: Charge) => boolean {
    const heardSince = this.#listings.oldestOf(this.#podsToAsk());
    return (charge) => charge.assignment !== undefined && charge.isFree && charge.changedAt <= heardSince;
  }

  async #judge(): Promise<void> {
    const discovery = this.#discovery;
    if (!discovery) return;
    const seen = this.#look(discovery);
    const heard = discovery.endpoints.map((endpoint) => ({
      endpoint,
      answer: this.#listings.answerOf(endpoint),
    }));
    const answering = heard.flatMap(({ endpoint, answer }) =>
      answer instanceof Map ? (endpoint.start ?? []) : [],
    );
    // A worker that can take no adapters has nothing to wait for.
    const lacks = heard
      .filter(({ answer }) => answer && (!(answer instanceof WorkerError) || answer.permanent))
      .flatMap(({ endpoint }): Lack[] => (endpoint.warming ? [{ endpoint, awaited: [], failed: [] }] : []));

    this.#nextJobAt = Infinity;
    const isJudgeable = this.#judgeable();
    for (const charge of this.charges.values()) {
      const canBeJudged = isJudgeable(charge);
      const observation = canBeJudged || lacks.length > 0 ? await charge.observe(seen) : undefined;
      if (observation) noteLacks(lacks, charge, observation);
      if (canBeJudged) this.#nextJobAt = Math.min(this.#nextJobAt, charge.act(observation, answering));
    }
    this.#gates.review(lacks);
    this.#chores.publish.ask();
  }

  async #publish(): Promise<void> {
    const discovery = this.#discovery;
    if (!discovery) return;
    const seen = this.#look(discovery);
    const due = [...this.charges.values()].filter(this.#judgeable());
    const assignments = due.map((charge) => ({ charge, assignment: charge.assignment }));
    await pLimit(statusWritesAtOnce).map(assignments, async ({ charge, assignment }) => {
      if (!assignment?.keepsStatus || !charge.isFree) return;
      const { flaw } = await publish(this.#context, seen, assignment).finally(() => {
        // It may have been deleted meanwhile, and its gauges set again.
        if (!this.charges.has(charge.object.metadata.name)) charge.drop();
      });
      if (flaw !== charge.flaw) this.reconsider();
      charge.flaw = flaw;
    });
  }
}
