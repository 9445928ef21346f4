import type { Endpoint } from "../cluster/discovery.ts";
import type { Fleet, Mark } from "../cluster/fleet.ts";
import { WorkerError } from "../cluster/worker-errors.ts";
import { namesIn, type Listing } from "../cluster/worker.ts";
import { markAfterLoad, type LoadResult } from "./marks.ts";
import type { PodProblem, PodView } from "./plan.ts";

const firstRetryMs = 250;
const longestRetryMs = 4000;
/** Unload, load, and both again to cure a tainted name. Past that, the worker is going in circles. */
const mostStepsNeeded = 4;
const failuresTolerated = 3;
const muteAfterMs = 15_000;
export const probeEveryMs = 5000;

/** Makes the calls for one name to one container start, and keeps what they show. */
export class PodTracker implements PodView {
  endpoint: Endpoint;
  listed: boolean | undefined;
  mark: Mark | undefined;
  names: string[] | undefined;
  busy = false;
  touched = false;
  /** Whether a list is under way. */
  asking = false;
  /** Whether its last call went unanswered. */
  silent = false;
  /** Whether a load of ours got as far as the download, which the worker then keeps. */
  downloaded = false;

  readonly #fleet: Fleet;
  readonly #name: string;
  #listProblem: PodProblem | undefined;
  #stepProblem: PodProblem | undefined;
  #successes = 0;
  #failures = 0;
  #retryAt = 0;
  #failedSteps = 0;
  /** When the first of the questions that it has left unanswered was put. */
  #unheardSince: number | undefined;
  #probeAt = 0;

  constructor(fleet: Fleet, name: string, endpoint: Endpoint, mark: Mark | undefined) {
    this.#fleet = fleet;
    this.#name = name;
    this.endpoint = endpoint;
    this.mark = mark;
  }

  get problem(): PodProblem | undefined {
    const { start, fault } = this.endpoint;
    if (fault?.certain) return { kind: "permanent", unreachable: true, message: fault.message };
    if (start === undefined) {
      return {
        kind: "passing",
        unreachable: true,
        message: fault?.message ?? "its container isn't running yet",
      };
    }
    return this.#listProblem ?? this.#stepProblem;
  }

  get isMute(): boolean {
    return this.#listProblem?.kind === "hung" || Date.now() - (this.#unheardSince ?? Infinity) >= muteAfterMs;
  }

  get keepsFailing(): boolean {
    const { problem, endpoint } = this;
    if (!problem) return this.isMute;
    if (problem.kind !== "passing" || this.#failedSteps >= failuresTolerated) return true;
    return !endpoint.starting && (this.isMute || endpoint.start === undefined);
  }

  /** A load or an unload can take minutes. Only a question on the side tells slow from hung. */
  async probe(): Promise<void> {
    if (!this.busy || Date.now() < this.#probeAt) return;
    this.#probeAt = Date.now() + probeEveryMs;
    await this.#ask().catch(() => undefined);
  }

  /** Whether a list is needed and due. */
  get wantsList(): boolean {
    const isIdle = !this.busy && !this.asking && this.endpoint.start !== undefined;
    const isWorthIt = (this.#listProblem?.kind ?? "passing") === "passing" && Date.now() >= this.#retryAt;
    return isIdle && this.listed === undefined && isWorthIt;
  }

  /** Leaves the pod alone, for a reason that an earlier model has found. */
  giveUp(message: string): void {
    this.#listProblem = { kind: "hung", unreachable: true, message };
  }

  /** An earlier answer is believed only if it lacks a name that the pod has never had from us. */
  async list(maxAgeMs = 0): Promise<void> {
    this.asking = true;
    try {
      const isUntried = !this.mark && !this.touched && this.#failures === 0;
      const recent = isUntried && maxAgeMs > 0 ? await this.#ask(maxAgeMs) : undefined;
      const listing = recent?.has(this.#name) === false ? recent : await this.#ask();
      this.names = namesIn(listing);
      const version = listing.get(this.#name);
      this.listed = listing.has(this.#name);
      // What a sidecar says beats what we remember. Whether the name is ours still rests on the mark.
      if (this.mark && version !== undefined)
        this.mark = { start: this.endpoint.start ?? "", version: version ?? undefined };
      if (this.listed && this.#fleet.marksOn) this.mark = this.#fleet.marksOn(this.endpoint).get(this.#name);
      this.#listProblem = undefined;
      this.silent = false;
    } catch (error) {
      this.#listProblem = this.#problemOf(error);
    } finally {
      this.asking = false;
    }
  }

  load(uri: string, intent: Mark, signal: AbortSignal): Promise<void> {
    const previous = this.mark;
    const settle = (result: LoadResult): void => {
      this.mark = markAfterLoad(previous, intent, result);
      this.downloaded ||= result !== "none";
    };
    this.mark = intent;
    return this.#step(async () => {
      try {
        settle(
          (await this.#fleet.load(this.endpoint, this.#name, uri, signal)) ? "loaded" : "already-loaded",
        );
      } catch (error) {
        settle(error instanceof WorkerError ? error.effect : "unknown");
        throw error;
      }
    });
  }

  unload(signal: AbortSignal): Promise<void> {
    const wasListed = this.listed;
    // An unload that we don't see through can still take the adapter away later.
    this.mark = { start: this.endpoint.start ?? "" };
    return this.#step(async () => {
      await this.#fleet.unload(this.endpoint, this.#name, signal);
      // Unloading a name that isn't listed cures no taint.
      if (wasListed || this.endpoint.server) this.mark = undefined;
    });
  }

  async #ask(maxAgeMs?: number): Promise<Listing> {
    const askedAt = Date.now();
    try {
      const listing = await this.#fleet.list(this.endpoint, maxAgeMs);
      this.#unheardSince = undefined;
      return listing;
    } catch (error) {
      if (!this.endpoint.starting) this.#unheardSince ??= askedAt;
      throw error;
    }
  }

  /** Whatever its outcome, a step leaves the pod to be listed again: a call that timed out may have succeeded. */
  async #step(call: () => Promise<void>): Promise<void> {
    this.busy = true;
    this.touched = true;
    this.listed = undefined;
    this.#probeAt = Date.now() + probeEveryMs;
    try {
      await call();
      if (++this.#successes > mostStepsNeeded)
        throw new WorkerError("the worker's list doesn't show the changes that it accepts");
      this.#stepProblem = undefined;
    } catch (error) {
      this.#failedSteps++;
      this.#stepProblem = this.#problemOf(error);
    } finally {
      this.busy = false;
    }
  }

  #problemOf(error: unknown): PodProblem {
    if (!(error instanceof WorkerError)) throw error;
    this.silent = error.silent;
    this.#retryAt = error.permanent
      ? 0
      : Date.now() + Math.min(firstRetryMs * 2 ** this.#failures++, longestRetryMs);
    return {
      kind: error.permanent ? "permanent" : "passing",
      unreachable: error.unreachable,
      message: this.endpoint.fault?.message ?? error.message,
    };
  }
}
