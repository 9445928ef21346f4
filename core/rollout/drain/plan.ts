import type { Endpoint } from "../../cluster/discovery.ts";
import { allowedOut, type DrainBudget } from "../../spec/shared-settings.ts";
import { isTrialName } from "../record.ts";

export interface Worker {
  baseModelName: string;
  endpoint: Endpoint;
  /** Undefined when it didn't say what it holds. */
  names: string[] | undefined;
}

/** A second copy of an adapter, for as long as its only holder is out of traffic. */
export interface Borrowing {
  name: string;
  onto: Worker;
  uri: string;
}

export interface Obstacle {
  message: string;
  /** Whether waiting can't help. */
  isLasting: boolean;
}

export interface Situation {
  workers: Worker[];
  /** For each pod, how many swaps wait for it. */
  demand: Map<string, number>;
  budget: DrainBudget;
  /** What another pod would have to load. `unused` if no client can be relying on the name. */
  sourceOf(worker: Worker, name: string): { uri: string } | "unused" | undefined;
  /** Why a pod can't take a copy. */
  refusalOf(worker: Worker, name: string): Obstacle | undefined;
}

export interface Round {
  out: Worker[];
  borrowings: Borrowing[];
  obstacles: Map<string, Obstacle>;
}

/** The pods that can take one another's requests. */
export function poolOf({ baseModelName, endpoint }: Omit<Worker, "names">): string {
  return `${endpoint.scope ?? ""} ${endpoint.role} ${baseModelName}`;
}

/** Why a pod is swapped while requests still go to it. Undefined for one that is drained first. */
export function whyUndrained(endpoint: Endpoint, ofSameBase: Endpoint[]): string | undefined {
  const isPeer = ({ pod, scope, role, fault }: Endpoint): boolean =>
    pod !== endpoint.pod && scope === endpoint.scope && role === endpoint.role && !fault?.certain;
  if (!ofSameBase.some(isPeer)) return "no other pod can take its requests";
  return endpoint.traffic === undefined
    ? "only a pod of a DynamoGraph with Kubernetes discovery can be taken out of traffic"
    : undefined;
}

export function isDrained({ baseModelName, endpoint }: Worker, workers: Worker[]): boolean {
  const ofSameBase = workers
    .filter((other) => other.baseModelName === baseModelName)
    .map(({ endpoint }) => endpoint);
  return endpoint.traffic === "true" && whyUndrained(endpoint, ofSameBase) === undefined;
}

/** What it takes for the others to serve all that `worker` does. */
function coverFor(
  worker: Worker,
  peers: Worker[],
  situation: Situation,
  planned: Borrowing[],
): Borrowing[] | Obstacle {
  if (!isDrained(worker, situation.workers) || !worker.endpoint.routed) return [];
  if (!worker.names) return { message: "doesn't say what it holds", isLasting: false };
  if (peers.length === 0) return { message: "no other pod is ready to take its requests", isLasting: false };
  const borrowings: Borrowing[] = [];
  const loadOf = (peer: Worker): number =>
    (peer.names?.length ?? 0) + [...planned, ...borrowings].filter(({ onto }) => onto === peer).length;

  for (const name of worker.names) {
    if (isTrialName(name) || peers.some(({ names }) => names?.includes(name))) continue;
    const source = situation.sourceOf(worker, name);
    if (source === "unused") continue;
    const last = `is the last holder of "${name}"`;
    if (!source) {
      const remedy =
        "Load it on a second pod, unload it, or roll it out from this stack, with adopt: true if need be.";
      return { message: `${last}, whose source isn't known here. ${remedy}`, isLasting: true };
    }
    const refusals = peers.map((peer) => situation.refusalOf(peer, name));
    const [onto] = peers.filter((_, index) => !refusals[index]).sort((a, b) => loadOf(a) - loadOf(b));
    if (!onto) {
      const message = `${last}, and no other pod would take it: ${refusals[0]?.message ?? ""}`;
      return { message, isLasting: refusals.every((refusal) => refusal?.isLasting) };
    }
    borrowings.push({ name, onto, uri: source.uri });
  }
  return borrowings;
}

/** Chooses the pods that go out of traffic next. It is pure. Those that most swaps wait for go first. */
export function planRound(situation: Situation): Round {
  const { workers, demand, budget } = situation;
  const pools = Map.groupBy(workers, poolOf);
  const round: Round = { out: [], borrowings: [], obstacles: new Map() };
  const coverNow = (worker: Worker): Borrowing[] | Obstacle => {
    const peers = (pools.get(poolOf(worker)) ?? []).filter(
      (peer) => peer !== worker && peer.endpoint.routed && peer.names && !round.out.includes(peer),
    );
    return coverFor(worker, peers, situation, round.borrowings);
  };

  const candidates = workers.flatMap((worker) => {
    const swaps = demand.get(worker.endpoint.pod) ?? 0;
    const cover = swaps > 0 ? coverNow(worker) : [];
    if (!Array.isArray(cover)) round.obstacles.set(worker.endpoint.pod, cover);
    return swaps > 0 && Array.isArray(cover) ? [{ worker, swaps, borrowings: cover.length }] : [];
  });
  candidates.sort((a, b) => b.swaps - a.swaps || a.borrowings - b.borrowings);

  for (const { worker, borrowings } of candidates) {
    if (round.out.length >= allowedOut(budget, workers.length)) break;
    const pool = pools.get(poolOf(worker)) ?? [];
    if (pool.filter((peer) => round.out.includes(peer)).length >= allowedOut(budget, pool.length)) continue;
    const cover = coverNow(worker);
    // A pod that stands in for one that is out waits for a later round.
    const standsIn = round.borrowings.some(({ onto }) => onto === worker);
    if (standsIn || !Array.isArray(cover) || cover.length > borrowings) continue;
    round.out.push(worker);
    round.borrowings.push(...cover);
  }
  return round;
}
