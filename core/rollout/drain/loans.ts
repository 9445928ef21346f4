import type { Cluster } from "../../cluster/cluster.ts";
import type { Endpoint } from "../../cluster/discovery.ts";
import type { Fleet } from "../../cluster/fleet.ts";
import { WorkerError } from "../../cluster/worker-errors.ts";
import { unlessUserError } from "../../errors.ts";
import { sleep } from "../../time.ts";
import { probeEveryMs } from "../pod-tracker.ts";
import { changeRecord, claimLifetimeMs } from "../claim.ts";
import { poolOf, type Borrowing, type Obstacle, type Worker } from "./plan.ts";
import { findEntry } from "./sources.ts";
import type { Loan } from "./ledger.ts";
import { entryOf, markOf, recordOf, versionOf, withEntry } from "../record.ts";
import type { Departures } from "./departures.ts";
import { withSecretSources } from "../secret-source.ts";

const mostTries = 3;
const longestReturnMs = 60_000;

function unlessWorkersFault(error: unknown): undefined {
  if (error instanceof WorkerError) return undefined;
  throw error;
}

/** Asks each of a base model's pods once what it holds. */
export function listWorkers(fleet: Fleet, baseModelName: string, endpoints: Endpoint[]): Promise<Worker[]> {
  return Promise.all(
    endpoints.map(async (endpoint) => {
      const isWorthAsking = endpoint.start !== undefined && !fleet.hung.has(endpoint.start);
      const listing = isWorthAsking ? await fleet.list(endpoint).catch(unlessWorkersFault) : undefined;
      return { baseModelName, endpoint, names: listing && [...listing.keys()] };
    }),
  );
}

/** Hangs up on a pod that stops answering, since the whole namespace waits for this call. */
async function whileAnswering<T>(
  fleet: Fleet,
  endpoint: Endpoint,
  timeoutMs: number,
  call: (signal: AbortSignal) => Promise<T>,
): Promise<T> {
  const ended = new AbortController();
  async function watch(): Promise<void> {
    const deadline = Date.now() + timeoutMs;
    for (let misses = 0; misses < mostTries && Date.now() < deadline;) {
      await sleep(probeEveryMs, ended.signal);
      if (ended.signal.aborted) return;
      misses = await fleet.list(endpoint).then(
        () => 0,
        () => misses + 1,
      );
    }
    ended.abort();
  }
  void watch();
  try {
    return await call(ended.signal);
  } finally {
    ended.abort();
  }
}

export function loanOf({ name, onto: { baseModelName, endpoint }, uri }: Borrowing): Loan {
  return { baseModelName, pod: endpoint.pod, start: endpoint.start ?? "", name, version: versionOf(uri) };
}

/** The copies on borrowed pods. They are no model's own, and end with the round that needed them. */
export class Loans {
  /** The fleet as the models see it: without the loans, and waiting for one to end before it loads the same. */
  readonly fleet: Fleet;
  readonly #cluster: Cluster;
  readonly #departures: Departures;
  readonly #failures = new Map<string, WorkerError[]>();
  #open: Loan[] = [];
  #ended = Promise.withResolvers<undefined>();

  constructor(cluster: Cluster, departures: Departures) {
    this.#departures = departures;
    this.#cluster = cluster;
    const { fleet } = cluster;
    const lentTo = ({ pod }: Endpoint): string[] =>
      this.#open.filter((loan) => loan.pod === pod).map(({ name }) => name);
    this.fleet = {
      ...fleet,
      list: async (endpoint, maxAgeMs) => {
        const before = lentTo(endpoint);
        const listing = await fleet.list(endpoint, maxAgeMs);
        const hidden = [...before, ...lentTo(endpoint)];
        return hidden.length > 0 ? new Map([...listing].filter(([name]) => !hidden.includes(name))) : listing;
      },
      load: async (endpoint, name, uri, signal) => {
        while (lentTo(endpoint).includes(name)) await this.#ended.promise;
        return fleet.load(endpoint, name, uri, signal);
      },
    };
  }

  /** Why a pod failed to take a copy earlier in this run. */
  refusalOf({ endpoint }: Worker, name: string): Obstacle | undefined {
    const failures = this.#failures.get(`${endpoint.pod} ${name}`) ?? [];
    const last = failures.at(-1);
    return last && (last.permanent || failures.length >= mostTries)
      ? { message: `${endpoint.pod}: ${last.message}`, isLasting: true }
      : undefined;
  }

  /** `loans` leaves out those that a pod turned out to have from someone else. */
  async lend(borrowings: Borrowing[], timeoutMs: number): Promise<{ loans: Loan[]; isComplete: boolean }> {
    this.#open = borrowings.map(loanOf);
    // Whose sources are secrets isn't known here.
    const fleet = withSecretSources(this.#cluster.fleet);
    const results = await Promise.all(
      borrowings.map(({ name, onto: { endpoint }, uri }) =>
        whileAnswering(fleet, endpoint, timeoutMs, (signal) => fleet.load(endpoint, name, uri, signal)).catch(
          (error: unknown) => {
            if (!(error instanceof WorkerError)) throw error;
            const key = `${endpoint.pod} ${name}`;
            this.#failures.set(key, [...(this.#failures.get(key) ?? []), error]);
            return undefined;
          },
        ),
      ),
    );
    this.#open = this.#open.filter((_, index) => results[index] !== false);
    return { loans: this.#open, isComplete: !results.includes(undefined) };
  }

  /** Gives those that are still to be ended, since their pod didn't answer. */
  async end(loans: Loan[], settleMs: number): Promise<Loan[]> {
    const { fleet, store } = this.#cluster;
    const left: Loan[] = [];
    const objects = loans.length > 0 ? await store.list() : [];
    for (const [base, ofBase] of Map.groupBy(loans, ({ baseModelName }) => baseModelName)) {
      const workers = await listWorkers(fleet, base, (await fleet.discover(base)).endpoints);
      const departures = [];
      for (const loan of ofBase) {
        const { name } = loan;
        const borrower = workers.find(
          ({ endpoint }) => endpoint.pod === loan.pod && endpoint.start === loan.start,
        );
        const mark = markOf(findEntry(objects, base, name)?.entry.pods ?? {}, loan.pod);
        // After a crash, the adapter's own model may have come to want it there.
        const isTakenOver =
          this.#open.length === 0 && mark?.start === loan.start && mark.version !== undefined;
        if (!borrower || isTakenOver) continue;
        if (!borrower.names) {
          left.push(loan);
          continue;
        }
        const isCovered = workers.some(
          (other) => other !== borrower && poolOf(other) === poolOf(borrower) && other.names?.includes(name),
        );
        if (!isCovered && borrower.names.includes(name) && (await this.#makeLasting(loan))) continue;
        // Also where it isn't listed: a load that got no answer may yet arrive, and the unload gets behind it.
        const unload = (): Promise<void> =>
          fleet
            .unload(borrower.endpoint, name, AbortSignal.timeout(longestReturnMs))
            .catch((error: unknown) => {
              unlessWorkersFault(error);
              left.push(loan);
            });
        departures.push({ endpoint: borrower.endpoint, name, unload });
      }
      await this.#departures.run(departures, settleMs);
    }
    return left;
  }

  /** Lets the models see the pods as they are again. */
  close(): void {
    this.#open = [];
    this.#ended.resolve(undefined);
    this.#ended = Promise.withResolvers();
  }

  /** A copy that has become the only one passes to its model. False if that is gone, or in another run's hands. */
  async #makeLasting({ baseModelName, name, pod, start, version }: Loan): Promise<boolean> {
    const { store } = this.#cluster;
    const owner = findEntry(await store.list(), baseModelName, name)?.object;
    if (!owner) return false;
    const patience = { deadline: Date.now() + claimLifetimeMs, onWait: () => undefined };
    const changed = await changeRecord(
      store,
      owner,
      (live) => {
        const record = recordOf(live);
        return withEntry(record, name, {
          pods: { ...entryOf(record, name)?.pods, [pod]: { start, version } },
        });
      },
      patience,
    ).catch(unlessUserError);
    return changed !== undefined;
  }
}
