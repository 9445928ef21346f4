import type { Discovery, Endpoint } from "../cluster/discovery.ts";
import { defaultDrainBudget } from "../spec/shared-settings.ts";
import { sleep } from "../time.ts";
import { adapterServiceOf, holderLabeller, routeRequests, turnAway } from "./placement/adapter-service.ts";
import type { Outcome, Task } from "./converge.ts";
import type { Ticket } from "./drain/round.ts";
import { defaultDrainTimeMs } from "./drain/drains.ts";
import { goalOf, type Turn } from "./model.ts";
import { placing } from "./placement/placing.ts";
import type { Goal, PodView } from "./plan.ts";
import { progressLog, type Log } from "./progress.ts";
import { convergeOnRecord, saveMarks } from "./on-record.ts";
import type { Survey } from "./survey.ts";
import { Vigil } from "./vigil.ts";
import { describeSurvey, summarize } from "./wording.ts";

const retryMs = 1000;

export interface Passage {
  uri: string;
  /** What a drained pod gets if it refuses `uri`, before its requests return. */
  fallback?: string;
  /** Whether clients may be asking for the name. */
  inUse: boolean;
  /** Ends at the first load that fails for good, so that the caller can roll back. */
  stopOnRefusal: boolean;
  deadline: number;
}

export interface Arrival extends Pick<Outcome, "survey" | "views" | "timedOut" | "refusals"> {
  /** Why pods that are yet to be swapped can't be taken out of traffic. */
  hindrances: Survey["findings"];
  /** Set when a pod died or hung on the way. No other may be touched then. */
  halt?: string;
}

/** Brings one source onto a model's pods, and turns requests away from each that has to unload. */
export function bring(turn: Turn, passage: Passage): Promise<Arrival> {
  return new Bringing(turn, passage).run();
}

const podsOf = (views: PodView[]): string[] => views.map(({ endpoint }) => endpoint.pod);

class Bringing {
  readonly #turn: Turn;
  readonly #passage: Passage;
  readonly #goal: Goal;
  readonly #place: Task["place"];
  readonly #progress: Log;
  /** The pods on which a drain or a departure has failed. Each gets one. */
  readonly #failures = new Map<string, string>();
  #vigil: Vigil | undefined;
  #hasAskedForDrains = false;
  #halt: string | undefined;
  #deadline: number;
  #isRefused = false;

  constructor(turn: Turn, passage: Passage) {
    this.#turn = turn;
    this.#passage = passage;
    this.#goal = {
      ...goalOf(turn.model, passage.uri),
      inUse: passage.inUse && turn.site.drains !== undefined,
    };
    this.#place = placing(turn, this.#goal, this.#failures);
    this.#vigil = passage.stopOnRefusal ? new Vigil() : undefined;
    this.#progress = progressLog(turn.log);
    this.#deadline = passage.deadline;
  }

  async run(): Promise<Arrival> {
    const { site, model } = this.#turn;
    const { uri, stopOnRefusal } = this.#passage;
    const onHolders = holderLabeller(site, model);
    for (;;) {
      const outcome = await convergeOnRecord(this.#turn, {
        uri,
        goal: this.#goal,
        // After a refusal or a loss this only looks.
        deadline: this.#isRefused || this.#halt !== undefined ? 0 : this.#deadline,
        stopOnRefusal,
        isFirstLoad: !this.#passage.inUse,
        place: this.#isRefused ? undefined : this.#place,
        vigil: this.#vigil,
        onProgress: (survey) => this.#progress(describeSurvey(survey)),
        onHolders,
      });
      this.#goal.placement = outcome.placement;
      this.#haltFor(outcome.casualties);
      const isUntried = ({ endpoint }: PodView): boolean => !this.#failures.has(endpoint.pod);
      const [toDrain, toLeave] = [outcome.toDrain.filter(isUntried), outcome.toLeave.filter(isUntried)];
      const isDone = this.#isRefused || toDrain.length + toLeave.length === 0;
      if (toDrain.length > 0) this.#halt ??= site.drains?.halts.get(model.baseModelName);
      if (!site.drains || isDone || this.#halt !== undefined) return this.#arrive(outcome, []);

      if (toDrain.length > 0 && !this.#hasAskedForDrains) await this.#watchAll(outcome.views);
      const ticket =
        toDrain.length > 0
          ? await this.#swapTicket(outcome, toDrain)
          : await this.#leaveTicket(outcome, toLeave);
      const askedAt = Date.now();
      await site.drains.request(ticket);
      // A loan may have passed into the record.
      await this.#turn.claim.update((record) => record);
      const { hindrance } = ticket;
      if (!hindrance) this.#deadline += Date.now() - askedAt;
      else if (hindrance.isLasting || model.neverWaits || Date.now() >= this.#deadline)
        return this.#arrive(outcome, hindrance.findings);
      else {
        this.#progress(summarize(hindrance.findings).join("; "));
        await sleep(retryMs);
      }
    }
  }

  async #arrive(outcome: Outcome, hindrances: Survey["findings"]): Promise<Arrival> {
    const { model } = this.#turn;
    await routeRequests(this.#turn, this.#goal, outcome.views);
    const failures = [...this.#failures].map(([subject, message]) => ({ subject, message }));
    const better = new Map([...failures, ...hindrances].map(({ subject, message }) => [subject, message]));
    const findings = outcome.survey.findings.map(({ subject, message }) => ({
      subject,
      message: better.get(subject) ?? message,
    }));
    return {
      ...outcome,
      survey: { ...outcome.survey, findings, adapterService: adapterServiceOf(model, outcome.views) },
      timedOut: outcome.timedOut && !this.#isRefused,
      refusals: this.#isRefused ? failures : outcome.refusals,
      hindrances: outcome.toDrain.length > 0 ? hindrances : [],
      halt: this.#halt,
    };
  }

  #haltFor(casualties: Survey["findings"]): void {
    const { site, model } = this.#turn;
    if (casualties.length === 0) return;
    this.#halt ??= summarize(casualties).join("; ");
    site.drains?.halts.set(model.baseModelName, this.#halt);
  }

  async #watchAll(views: PodView[]): Promise<void> {
    const { site, model } = this.#turn;
    const well = views.filter(({ listed }) => listed !== undefined).map(({ endpoint }) => endpoint);
    (this.#vigil ??= new Vigil()).watch(well, (await site.fleet.discover(model.baseModelName)).expected);
    this.#hasAskedForDrains = true;
  }

  #ticket(kind: Ticket["kind"], views: PodView[], work: Ticket["work"]): Ticket {
    const { model, site } = this.#turn;
    const {
      baseModelName,
      modelName: name,
      timeoutMs,
      drainBudget = defaultDrainBudget,
      drainTimeMs = defaultDrainTimeMs,
    } = model;
    const isStale = (discovery: Discovery): boolean =>
      kind === "swap" &&
      (site.drains?.halts.has(baseModelName) === true ||
        (this.#vigil?.casualties(discovery).length ?? 0) > 0);
    const pods = podsOf(views);
    return {
      kind,
      baseModelName,
      name,
      pods,
      budget: drainBudget,
      settleMs: drainTimeMs,
      timeoutMs,
      isStale,
      work,
      onWait: this.#progress,
    };
  }

  async #swapTicket({ views, survey }: Outcome, toDrain: PodView[]): Promise<Ticket> {
    const { model } = this.#turn;
    // A pod that has only just loaded may be the one that takes over the requests.
    if (views.some(({ touched }) => touched)) await sleep(model.drainTimeMs ?? defaultDrainTimeMs);
    return this.#ticket("swap", toDrain, async (pods, assertHeld) => {
      this.#progress(
        `${survey.ready} of ${survey.desired} pods ready; swapping on ${pods.map(({ pod }) => pod).join(", ")}`,
      );
      const { uri, fallback, stopOnRefusal } = this.#passage;
      const failed = await this.#swap(pods, uri, assertHeld);
      for (const { subject, message } of failed) this.#failures.set(subject, message);
      if (failed.length === 0) return;
      // Where a pod had nothing to lose, its failure is no reason to spare the others.
      const losers = toDrain.filter(({ endpoint, listed }) => listed && this.#failures.has(endpoint.pod));
      this.#isRefused ||= stopOnRefusal || losers.length > 0;
      const refusers = pods.filter(({ pod }) => this.#failures.has(pod));
      if (fallback !== undefined && (stopOnRefusal || losers.length > 0))
        await this.#swap(refusers, fallback, assertHeld);
    });
  }

  /** Gives the pods that refused. One that died or hung halts the swap instead. */
  async #swap(pods: Endpoint[], uri: string, assertHeld: () => void): Promise<Survey["findings"]> {
    const { name, version, adopt } = goalOf(this.#turn.model, uri);
    const { survey, casualties } = await convergeOnRecord(this.#turn, {
      uri,
      assertMayContinue: assertHeld,
      goal: { name, version, adopt },
      only: pods.map(({ pod }) => pod),
      vigil: new Vigil().watch(pods),
      giveUpEarly: true,
    });
    this.#haltFor(casualties);
    return casualties.length > 0 ? [] : survey.findings;
  }

  async #leaveTicket({ views }: Outcome, toLeave: PodView[]): Promise<Ticket> {
    const { name, adopt } = this.#goal;
    // Once its requests are turned away, what a pod lists is of no use until it has been loaded again.
    const marks = toLeave.map(({ endpoint: { pod, start = "" } }) => [pod, { start }] as const);
    await saveMarks(this.#turn, this.#goal, Object.fromEntries(marks), podsOf(toLeave));
    await routeRequests(this.#turn, this.#goal, views);
    return this.#ticket("leave", toLeave, async (pods, assertHeld) => {
      const { site, model } = this.#turn;
      if (await turnAway(site, model, pods)) await sleep(model.drainTimeMs ?? defaultDrainTimeMs);
      const task = {
        goal: { name, version: undefined, adopt },
        only: pods.map(({ pod }) => pod),
        giveUpEarly: true,
      };
      const { survey } = await convergeOnRecord(this.#turn, { ...task, assertMayContinue: assertHeld });
      for (const { subject, message } of survey.findings) this.#failures.set(subject, message);
    });
  }
}
