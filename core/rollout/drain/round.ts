import type { Cluster } from "../../cluster/cluster.ts";
import type { Discovery, Endpoint } from "../../cluster/discovery.ts";
import { draining } from "../../cluster/pods.ts";
import { keys } from "../../names.ts";
import { allowedOut, defaultDrainBudget, type DrainBudget } from "../../spec/shared-settings.ts";
import { sleep } from "../../time.ts";
import { isDrained, planRound, type Obstacle, type Round, type Worker } from "./plan.ts";
import { lendingFrom, type KnownSources } from "./sources.ts";
import type { HeldLease } from "../lease.ts";
import { encodeLedger, readLedger, type Ledger } from "./ledger.ts";
import type { Departures } from "./departures.ts";
import { listWorkers, loanOf, type Loans } from "./loans.ts";
import { putBack, takeOut } from "./rerouting.ts";
import type { Survey } from "../survey.ts";

/** One model's request for requests to go elsewhere. */
export interface Ticket {
  /** `swap` takes whole pods out of traffic. `leave` turns away just this name, which the pods then unload. */
  kind: "swap" | "leave";
  baseModelName: string;
  name: string;
  pods: string[];
  budget: DrainBudget;
  settleMs: number;
  timeoutMs: number;
  /** Whether what it was based on has changed, so that it must not be served. */
  isStale(discovery: Discovery): boolean;
  /** Is given those of its pods that are ready for it. */
  work(pods: Endpoint[], assertHeld: () => void): Promise<void>;
  onWait(message: string): void;
  /** Set by a round that can't serve it. */
  hindrance?: { findings: Survey["findings"]; isLasting: boolean };
  /** What its work threw. */
  failure?: { error: unknown };
}

export interface RoundContext {
  cluster: Cluster;
  loans: Loans;
  departures: Departures;
  held: HeldLease;
  /** The tickets that are waiting now. One may come in the middle of a round, and share it. */
  tickets(): Ticket[];
  /** The pods of the trials, which must stay in traffic. */
  trials: ReadonlyMap<string, string[]>;
  knownSources: KnownSources;
}

const idleMs = 500;
const longest = (tickets: Ticket[], key: "settleMs" | "timeoutMs"): number =>
  Math.max(...tickets.map((ticket) => ticket[key]));

/** Undoes what the ledger lists: this round's work, or that of a run that was killed. */
export async function tidy(
  { cluster, loans, held }: Pick<RoundContext, "cluster" | "loans" | "held">,
  settleMs: number,
): Promise<void> {
  const ledger = readLedger(held.note);
  if (held.note === undefined) return;
  held.assertHeld();
  await putBack(cluster, ledger.out, settleMs);
  await held.write(encodeLedger({ out: [], loans: await loans.end(ledger.loans, settleMs) }));
}

async function record(held: HeldLease, { out, loans }: Ledger, earlier: Ledger): Promise<void> {
  await held.write(encodeLedger({ out, loans: [...earlier.loans, ...loans] }));
}

/** Puts back pods whose label says that they are draining, though no ledger does. */
export async function putBackStrays(
  cluster: Cluster,
  baseModelName: string,
  settleMs: number,
): Promise<void> {
  const { endpoints } = await cluster.fleet.discover(baseModelName);
  const strays = endpoints.filter(({ traffic }) => traffic === draining);
  await putBack(
    cluster,
    strays.map(({ pod }) => ({ baseModelName, pod })),
    settleMs,
  );
}

async function observe(
  { cluster: { fleet } }: RoundContext,
  tickets: Ticket[],
): Promise<{ workers: Worker[]; fresh: Ticket[] }> {
  const groups = await Promise.all(
    [...Map.groupBy(tickets, ({ baseModelName }) => baseModelName)].map(async ([base, ofBase]) => {
      const discovery = await fleet.discover(base);
      const workers = await listWorkers(fleet, base, discovery.endpoints);
      // What one swap has noticed is a reason for all to look again.
      return { workers, fresh: ofBase.some((ticket) => ticket.isStale(discovery)) ? [] : ofBase };
    }),
  );
  return { workers: groups.flatMap(({ workers }) => workers), fresh: groups.flatMap(({ fresh }) => fresh) };
}

function serve({ held }: RoundContext, ticket: Ticket, pods: Endpoint[]): Promise<void> {
  return ticket
    .work(pods, () => held.assertHeld())
    .catch((error: unknown) => {
      ticket.failure = { error };
    });
}

function hinder(ticket: Ticket, obstacles: Map<string, Obstacle>): void {
  const met = ticket.pods.flatMap((pod) => {
    const obstacle = obstacles.get(pod);
    return obstacle ? [{ subject: pod, ...obstacle }] : [];
  });
  const lasting = met.filter(({ isLasting }) => isLasting);
  if (lasting.length > 0) ticket.hindrance = { findings: lasting, isLasting: true };
  else if (met.length === ticket.pods.length) ticket.hindrance = { findings: met, isLasting: false };
}

async function letLeave(context: RoundContext, tickets: Ticket[]): Promise<void> {
  const settleMs = longest(tickets, "settleMs");
  const { workers, fresh } = await observe(context, tickets);
  const departures = fresh.flatMap((ticket) => {
    const { baseModelName, name, pods } = ticket;
    const holders = workers.filter(
      (worker) => worker.baseModelName === baseModelName && worker.names?.includes(name),
    );
    const heirs = holders.filter(({ endpoint }) => !pods.includes(endpoint.pod) && endpoint.routed);
    const leavers = holders.map(({ endpoint }) => endpoint).filter(({ pod }) => pods.includes(pod));
    const able = leavers.filter(
      ({ role, routed }) => !routed || heirs.some(({ endpoint }) => endpoint.role === role),
    );
    const message = "keeps the adapter until another pod that holds it is ready for requests";
    if (able.length === 0) hinder(ticket, new Map(pods.map((pod) => [pod, { message, isLasting: false }])));
    return able.map((endpoint) => ({ endpoint, name, unload: () => serve(context, ticket, [endpoint]) }));
  });
  // For the new holders to become known.
  await sleep(settleMs);
  await context.departures.run(departures, settleMs);
}

async function choose(context: RoundContext, tickets: Ticket[]): Promise<Round & { workers: Worker[] }> {
  const { cluster, loans, trials, knownSources } = context;
  const [{ workers, fresh }, objects] = await Promise.all([observe(context, tickets), cluster.store.list()]);
  const lending = lendingFrom(objects, knownSources);
  const onTrial = [...trials.values()].flat();
  const [budget = defaultDrainBudget] = fresh
    .map(({ budget }) => budget)
    .sort((a, b) => allowedOut(a, workers.length) - allowedOut(b, workers.length));
  const planFor = (tickets: Ticket[], spared: string[]): Round => {
    const wanted = tickets.flatMap(({ pods }) => pods).filter((pod) => !spared.includes(pod));
    return planRound({
      workers,
      budget,
      demand: new Map([...Map.groupBy(wanted, (pod) => pod)].map(([pod, { length }]) => [pod, length])),
      sourceOf: (worker, name) => lending.sourceOf(worker, name),
      refusalOf: (worker, name) => loans.refusalOf(worker, name) ?? lending.refusalOf(worker, name),
    });
  };
  // A swap that can never reach one of its pods is told before it has touched any.
  const { obstacles } = planFor(fresh, []);
  for (const ticket of fresh) hinder(ticket, obstacles);
  return {
    workers,
    ...planFor(
      fresh.filter(({ hindrance }) => !hindrance),
      onTrial,
    ),
  };
}

async function drain(context: RoundContext, tickets: Ticket[]): Promise<void> {
  const { cluster, loans, held } = context;
  const settleMs = longest(tickets, "settleMs");
  const { workers, out, borrowings } = await choose(context, tickets);
  if (out.length === 0) return sleep(idleMs);

  const earlier = readLedger(held.note);
  const drained = out
    .filter((worker) => isDrained(worker, workers))
    .map(({ baseModelName, endpoint }) => ({ baseModelName, pod: endpoint.pod }));
  await record(held, { out: drained, loans: borrowings.map(loanOf) }, earlier);
  try {
    if (borrowings.length > 0) {
      const lent = await loans.lend(borrowings, longest(tickets, "timeoutMs"));
      await record(held, { out: lent.isComplete ? drained : [], loans: lent.loans }, earlier);
      if (!lent.isComplete) return;
      await sleep(settleMs);
    }
    const late = await takeOut(cluster, drained, settleMs);
    const message = `stayed in its Service's endpoints. That Service must select on the label ${keys.traffic}.`;
    const obstacles = new Map(late.map((pod) => [pod, { message, isLasting: true }]));
    await Promise.all(
      context.tickets().map(async (ticket) => {
        const own = out.map(({ endpoint }) => endpoint).filter(({ pod }) => ticket.pods.includes(pod));
        if (late.length > 0) hinder(ticket, obstacles);
        else if (ticket.kind === "swap" && own.length > 0 && !ticket.hindrance)
          await serve(context, ticket, own);
      }),
    );
  } finally {
    await tidy(context, settleMs);
  }
}

/** Serves as many tickets as can be served together, and leaves every pod in traffic. */
export async function runRound(context: RoundContext): Promise<void> {
  try {
    await tidy(context, longest(context.tickets(), "settleMs"));
    const tickets = context.tickets();
    const leaving = tickets.filter(({ kind }) => kind === "leave");
    if (leaving.length > 0) await letLeave(context, leaving);
    const swaps = tickets.filter(({ kind }) => kind === "swap");
    if (swaps.length > 0) await drain(context, swaps);
  } finally {
    context.loans.close();
  }
}
