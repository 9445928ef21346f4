import { ApiError } from "../../cluster/api.ts";
import type { Cluster } from "../../cluster/cluster.ts";
import type { Fleet } from "../../cluster/fleet.ts";
import type { Lease } from "../../cluster/leases.ts";
import { draining } from "../../cluster/pods.ts";
import { SharedCalls } from "../../cluster/shared-calls.ts";
import { sleep } from "../../time.ts";
import { putBackStrays, runRound, tidy, type Ticket } from "./round.ts";
import { isHeld, withLease } from "../lease.ts";
import { drainLeaseName, encodeLedger, readLedger, type Loan } from "./ledger.ts";
import { Departures } from "./departures.ts";
import { Loans } from "./loans.ts";

/** What has been seen to be enough on real workers. */
export const defaultDrainTimeMs = 3000;
/** How long a round waits for the next of the swaps that are on their way to it. */
const gatherMs = 5000;
const pollMs = 100;
const watchMs = 500;

/** A swap that is under way in this run. */
export interface Attendance {
  baseModelName: string;
  name: string;
  /** Its sources, the one that serves first. */
  uris: string[];
}

/**
 * The one budget of a namespace. Pods go out of traffic in rounds, each under the Lease, and all the swaps of this
 * run that wait for a pod share its drain.
 */
export class Drains {
  readonly fleet: Fleet;
  /** The pods of each trial that is under way. */
  readonly trials = new Map<string, string[]>();
  /** For each base model that has lost a pod to a swap, what happened. This run swaps no more of its pods. */
  readonly halts = new Map<string, string>();

  readonly #cluster: Cluster;
  readonly #loans: Loans;
  readonly #departures: Departures;
  readonly #sources = new Map<string, string>();
  readonly #attendees = new Set<Attendance>();
  readonly #waiting = new Map<Ticket, PromiseWithResolvers<undefined>>();
  readonly #mends = new Map<string, Promise<void>>();
  readonly #leaseReads = new SharedCalls<Lease | undefined>();
  #isRunning = false;

  constructor(cluster: Cluster) {
    this.#cluster = cluster;
    this.#departures = new Departures(cluster.traffic);
    this.#loans = new Loans(cluster, this.#departures);
    this.fleet = this.#departures.guard(this.#loans.fleet);
  }

  /** A secret source is in no record, and its object may have the next one by the time a copy is needed. */
  remember(baseModelName: string, name: string, uri: string): void {
    this.#sources.set(`${baseModelName} ${name}`, uri);
  }

  async attend<T>(attendance: Attendance, work: () => Promise<T>): Promise<T> {
    this.#attendees.add(attendance);
    try {
      return await work();
    } finally {
      this.#attendees.delete(attendance);
    }
  }

  /** Resolves when the next round has ended, whether or not it served this ticket. */
  async request(ticket: Ticket): Promise<void> {
    const answer = Promise.withResolvers<undefined>();
    this.#waiting.set(ticket, answer);
    if (!this.#isRunning) void this.#run();
    await answer.promise;
    if (ticket.failure) throw ticket.failure.error;
  }

  /** Puts back what a run that was killed has left out of traffic, and ends its loans. Once is enough for a run. */
  mend(baseModelName: string, settleMs = defaultDrainTimeMs): Promise<void> {
    const mending =
      this.#mends.get(baseModelName) ??
      this.#mend(baseModelName, settleMs).catch((error: unknown) => {
        this.#mends.delete(baseModelName);
        throw error;
      });
    this.#mends.set(baseModelName, mending);
    return mending;
  }

  /** The copies that are no model's own: of a round that hasn't ended, and may never, or of a deleted model. */
  async loansOn(baseModelName: string): Promise<Loan[]> {
    return readLedger((await this.#lease())?.note).loans.filter(
      (loan) => loan.baseModelName === baseModelName,
    );
  }

  /**
   * Takes on a deleted model's copies, for a later `mend` to unload. The model gives them up under the Lease, since a
   * `mend` that found them in both places would hand them back. False if the login may not write the Lease.
   */
  async inherit(copies: Omit<Loan, "version">[], giveUp: () => Promise<void>): Promise<boolean> {
    try {
      await withLease(this.#cluster.leases, drainLeaseName, async (held) => {
        const { out, loans } = readLedger(held.note);
        const left = copies.map((copy) => ({ ...copy, version: "" }));
        await held.write(encodeLedger({ out, loans: [...loans, ...left] }));
        await giveUp();
      });
      return true;
    } catch (error) {
      if (error instanceof ApiError && error.status === 403) return false;
      throw error;
    }
  }

  /** A login that may not read the Lease can still load adapters. */
  #lease(): Promise<Lease | undefined> {
    return this.#leaseReads.run("", () =>
      this.#cluster.leases.get(drainLeaseName).catch((error: unknown) => {
        if (error instanceof ApiError && error.status === 403) return undefined;
        throw error;
      }),
    );
  }

  async #mend(baseModelName: string, settleMs: number): Promise<void> {
    if (!(await this.#isAbandoned(baseModelName))) return;
    await withLease(this.#cluster.leases, drainLeaseName, async (held) => {
      await tidy({ cluster: this.#cluster, loans: this.#loans, held }, settleMs);
      await putBackStrays(this.#cluster, baseModelName, settleMs);
    });
  }

  async #isAbandoned(baseModelName: string): Promise<boolean> {
    const { endpoints } = await this.#cluster.fleet.discover(baseModelName);
    const first = await this.#lease();
    if (first?.note === undefined && !endpoints.some(({ traffic }) => traffic === draining)) return false;
    // A holder that lives renews its Lease.
    while (isHeld(first)) {
      await sleep(watchMs);
      if ((await this.#lease())?.resourceVersion !== first?.resourceVersion) return false;
    }
    return true;
  }

  async #gather(): Promise<void> {
    let [waiting, lastArrival] = [0, Date.now()];
    const hasTicket = ({ baseModelName, name }: Attendance): boolean =>
      [...this.#waiting.keys()].some(
        (ticket) => ticket.baseModelName === baseModelName && ticket.name === name,
      );
    do {
      await sleep(pollMs);
      if (this.#waiting.size > waiting) [waiting, lastArrival] = [this.#waiting.size, Date.now()];
    } while (Date.now() < lastArrival + gatherMs && ![...this.#attendees].every(hasTicket));
  }

  async #run(): Promise<void> {
    this.#isRunning = true;
    await this.#gather();
    const tickets = (): Ticket[] => [...this.#waiting.keys()];
    const knownSources = (baseModelName: string, name: string): string[] => {
      const swap = [...this.#attendees].find(
        (swap) => swap.baseModelName === baseModelName && swap.name === name,
      );
      return swap?.uris ?? [this.#sources.get(`${baseModelName} ${name}`) ?? []].flat();
    };
    const failure = await withLease(
      this.#cluster.leases,
      drainLeaseName,
      (held) =>
        runRound({
          cluster: this.#cluster,
          loans: this.#loans,
          departures: this.#departures,
          held,
          tickets,
          trials: this.trials,
          knownSources,
        }),
      {
        onWait() {
          for (const ticket of tickets())
            ticket.onWait("waiting for another run's swap, which has the drain budget");
        },
      },
    ).then(
      () => undefined,
      (error: unknown) => ({ error }),
    );
    for (const [ticket, { resolve }] of this.#waiting) {
      ticket.failure ??= failure;
      resolve(undefined);
    }
    this.#waiting.clear();
    this.#isRunning = false;
  }
}
