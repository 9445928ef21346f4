import type { ModelObject } from "../../core/cluster/models.ts";
import { UserError } from "../../core/errors.ts";
import { keys } from "../../core/names.ts";
import { claimOfOther } from "../../core/rollout/claim.ts";
import { isOperators } from "../../core/rollout/from-object.ts";
import type { Inspection } from "../../core/rollout/inspect.ts";
import type { Site } from "../../core/rollout/model.ts";
import { observeAdapter, type Observation } from "../../core/rollout/observe.ts";
import type { PodView } from "../../core/rollout/plan.ts";
import { entriesIn, entryOf, isProven, isTrialName, recordOf, versionOf } from "../../core/rollout/record.ts";
import { assign, openRequest, rivalsOf, type Assignment, type Holders } from "./assignment.ts";
import { Attempts } from "./attempts.ts";
import type { Context } from "./context.ts";
import { refuseRequest, repairJob, retireJob, rollOutJob } from "./jobs.ts";
import { logFor } from "./telemetry.ts";
import { Superseded, type Job } from "./turns.ts";

/** An adapter that has failed this often on a pod doesn't keep that pod out of traffic. */
const triesAwaited = 2;

const loadNeed = ({ endpoint }: Pick<PodView, "endpoint">): string => `load ${endpoint.start ?? ""}`;

function repairNeeds({ plans, views }: Observation): string[] {
  return plans.flatMap(({ steps, toDrain, toLeave, targets }) => {
    const stepped = views.filter(({ endpoint }) => steps.some(({ pod }) => pod === endpoint.pod));
    return [...stepped, ...toDrain, ...toLeave].map((view) =>
      targets.includes(view) ? loadNeed(view) : `unload ${view.endpoint.start ?? ""}`,
    );
  });
}

/** One DynamoModel in the keeper's care. */
export class Charge {
  /** Undefined for an object that can't be worked on. */
  assignment: Assignment | undefined;
  /** Answers from before this moment may be older than its record. */
  changedAt = 0;
  /** What its last inspection found wrong past the pods. */
  flaw: Inspection["flaw"];
  object: ModelObject;

  readonly #context: Context;
  readonly #onEnd: () => void;
  readonly #attempts = { rollOut: new Attempts(), repair: new Attempts() };
  #lastRead: { object: ModelObject; rivals: string } | undefined;
  #knownSource: string | undefined;
  #lastComplaint: string | undefined;
  #refusal: { model: string; reason: string } | undefined;

  constructor(context: Context, object: ModelObject, onEnd: () => void) {
    this.#context = context;
    this.object = object;
    this.#onEnd = onEnd;
  }

  /** Whether neither a run nor the keeper is at work on it. */
  get isFree(): boolean {
    const { turns, cluster } = this.#context;
    return !turns.has(this.object.metadata.name) && !claimOfOther(cluster.store, recordOf(this.object));
  }

  /** A secret source is in no record, so it is noted now: the next change may come before the next `read`. */
  see(object: ModelObject): void {
    this.object = object;
    const uri = object.spec.source?.uri ?? "";
    if (entriesIn(object).some(({ proven }) => isProven(proven, uri))) this.#knownSource = uri;
  }

  /** Reads what the object asks for, beside the others of its base model. */
  read(holders: Holders): void {
    const { object } = this;
    const rivals = rivalsOf(object, holders).join();
    if (this.#lastRead?.object === object && this.#lastRead.rivals === rivals) return;
    this.#lastRead = { object, rivals };
    try {
      this.assignment = assign(object, holders, this.#knownSource);
      this.#setRefusal(this.assignment.complaint);
    } catch (error) {
      if (!(error instanceof UserError)) throw error;
      this.assignment = undefined;
      this.#setRefusal({
        reason: isOperators(object) ? "OperatorInCharge" : "InvalidModel",
        message: error.message,
      });
      // With a damaged record no request can be read, and the run finds the damage itself.
      refuseRequest(this.#context.cluster.store, object, error.message).catch(() => undefined);
    }
  }

  /** What the pods hold of the source that has served. */
  async observe(seen: Site): Promise<Observation | undefined> {
    const { upkeep, object } = this.assignment ?? {};
    return (
      upkeep &&
      observeAdapter(seen, upkeep, entryOf(recordOf(object), upkeep.modelName), versionOf(upkeep.source))
    );
  }

  hasFailedOn(view: PodView): boolean {
    return this.#attempts.repair.countFor(loadNeed(view)) >= triesAwaited;
  }

  /** Begins the job that is due, if one is. Gives the time at which to be asked again, if nothing changes. */
  act(observation: Observation | undefined, answering: string[]): number {
    const { assignment, flaw } = this;
    if (!assignment) return Infinity;
    const { object, upkeep, duty, mayRollOut } = assignment;
    const { generation, annotations } = object.metadata;
    const request = duty && openRequest(object);
    const wish = `${generation} ${annotations[keys.rollout] ?? ""}`;
    const isFirstLoad = duty && !upkeep;
    const { adapters, claim } = recordOf(object);
    const needs = {
      // With no pod that answers, only a run that waits has a use for a rollout.
      rollOut:
        request !== undefined
          ? [request]
          : isFirstLoad
            ? answering.map((start) => `${wish} ${start}`)
            : (duty ?? (flaw === "doubted" && mayRollOut)) && answering.length > 0
              ? [wish]
              : [],
      repair: observation
        ? [
            ...repairNeeds(observation),
            ...adapters.map(({ name }) => name).filter(isTrialName),
            ...(flaw === "misrouted" ? [flaw] : []),
            // Its holder was killed before it could write down how its work had ended.
            ...(claim && Date.parse(claim.until) < Date.now() ? [`claim ${claim.until}`] : []),
          ]
        : [],
    };
    const dueAt = {
      rollOut: this.#attempts.rollOut.dueAt(needs.rollOut),
      repair: this.#attempts.repair.dueAt(needs.repair),
    };
    const log = (message: string): void => this.#log(message);
    if (Date.now() >= dueAt.rollOut) {
      void this.#take(
        (duty === "retire" ? retireJob : rollOutJob)(assignment, log),
        this.#attempts.rollOut,
        needs.rollOut,
      );
    } else if (Date.now() >= dueAt.repair && upkeep && observation) {
      const onFindings = (lines: string[]): void => {
        // Some other pod is often still starting. That is worth an event only once trying again hasn't helped.
        const isLasting = needs.repair.some((need) => this.#attempts.repair.countFor(need) > 0);
        this.#complain(
          isLasting && lines.length > 0
            ? { reason: "PartialEndpointFailure", message: lines.join("; ") }
            : undefined,
        );
      };
      void this.#take(
        repairJob(object, upkeep, observation, log, onFindings),
        this.#attempts.repair,
        needs.repair,
      );
    } else return Math.min(dueAt.rollOut, dueAt.repair);
    return Infinity;
  }

  /** Takes it out of the metrics. */
  drop(): void {
    const { metadata, spec } = this.object;
    const { wanted, ready } = this.#context.telemetry.metrics;
    for (const gauge of [wanted, ready])
      gauge.remove({ model: metadata.name, base_model: spec.baseModelName });
    this.#setRefusal(undefined);
  }

  async #take(job: Job, attempts: Attempts, needs: string[]): Promise<void> {
    try {
      await this.#context.turns.take(job);
      attempts.ended(needs);
    } catch (error) {
      if (error instanceof Superseded) return;
      attempts.ended(needs);
      this.#context.telemetry.fail(error, { model: job.object.metadata.name });
      if (error instanceof UserError) this.#complain({ reason: "RolloutFailed", message: error.message });
    } finally {
      this.flaw = undefined;
      this.#onEnd();
    }
  }

  #log(message: string): void {
    logFor(this.#context.telemetry, this.object.metadata.name)(message);
  }

  #setRefusal(complaint: Assignment["complaint"]): void {
    const { refused } = this.#context.telemetry.metrics;
    if (this.#refusal) refused.remove(this.#refusal);
    if (complaint ?? this.#refusal) this.#complain(complaint);
    this.#refusal = complaint && { model: this.object.metadata.name, reason: complaint.reason };
    if (this.#refusal) refused.set(this.#refusal, 1);
  }

  /** Says each thing once, in the log and in an event. */
  #complain(complaint: Assignment["complaint"]): void {
    const isNews = complaint?.message !== this.#lastComplaint;
    this.#lastComplaint = complaint?.message;
    if (!complaint || !isNews) return;
    this.#log(`warning: ${complaint.message}`);
    const { cluster, telemetry } = this.#context;
    cluster.store.recordEvent(this.object, { type: "Warning", ...complaint }).catch(telemetry.fail);
  }
}
