import { digest } from "../../names.ts";

/** No pod should hold more than this many adapters above another. */
const widestGap = 2;

/** A pod of one role, as a place for one adapter. */
export interface Seat {
  pod: string;
  node: string | undefined;
  /** Its graph. */
  scope: string | undefined;
  /** How many other adapters it holds, or has been chosen for. */
  load: number;
  /** Whether it was chosen before. */
  isPlaced: boolean;
  /** Whether it holds some version of the adapter. */
  holds: boolean;
  /** A `doubtful` pod keeps what it has, and gets more only if no other can. A `failing` one is replaced. */
  health: "good" | "doubtful" | "failing";
}

export interface Demand {
  name: string;
  replicas: number;
  cap?: number;
  /** Set while other adapters are still to choose, and may need all the slack that there is. */
  isTight?: boolean;
}

type Key = (seat: Seat) => number | boolean | string;

function best(seats: Seat[], ...order: Key[]): Seat | undefined {
  const compare = (a: Seat, b: Seat): number => {
    const key = order.find((key) => key(a) !== key(b));
    return key ? (key(a) < key(b) ? -1 : 1) : 0;
  };
  return seats.reduce<Seat | undefined>(
    (top, seat) => (top && compare(top, seat) <= 0 ? top : seat),
    undefined,
  );
}

/** Chooses an adapter's pods. It is pure, and given its own choice again it keeps that. */
export function choosePods(
  seats: Seat[],
  { name, replicas, cap = Infinity, isTight }: Demand,
): { pods: string[]; isFull: boolean } {
  const chosen = new Set<Seat>();
  const others = (): Seat[] => seats.filter((seat) => !chosen.has(seat));
  const loadOf = (seat: Seat): number => seat.load + Number(chosen.has(seat));
  const hasRoom = ({ load }: Seat): boolean => load < cap;
  const sharesNode: Key = (seat) =>
    [...chosen].filter((other) => other !== seat && other.node === seat.node).length;
  const byLoad: Key = ({ load }) => load;
  // Sends different names to different pods when nothing else decides.
  const byHash: Key = ({ pod }) => digest(`${name} ${pod}`, 8);

  /** Another node is worth one adapter more than the lightest pod has, which keeps within the widest gap. */
  function nextFree(among = seats): Seat | undefined {
    const good = among.filter(({ health }) => health === "good");
    const lightest = Math.min(...good.map(loadOf));
    const free = good.filter((seat) => !chosen.has(seat) && hasRoom(seat));
    return best(
      free,
      ({ load }) => Math.max(load, lightest + (isTight ? 0 : widestGap - 1)),
      sharesNode,
      byLoad,
      byHash,
    );
  }

  while (chosen.size < replicas) {
    const settled = others().filter(
      ({ isPlaced, holds, health }) => (isPlaced || holds) && health !== "failing",
    );
    const next =
      best(
        settled,
        ({ isPlaced }) => !isPlaced,
        ({ holds }) => !holds,
        sharesNode,
        byLoad,
        byHash,
      ) ??
      nextFree() ??
      best(
        others().filter((seat) => hasRoom(seat) || seat.holds),
        ({ health }) => health === "failing",
        ({ isPlaced }) => !isPlaced,
        byLoad,
        byHash,
      );
    if (!next) break;
    chosen.add(next);
  }

  for (const seat of [...chosen].sort((a, b) => b.load - a.load || a.pod.localeCompare(b.pod))) {
    // Each graph has its own clients, who would lose an adapter that moved to another.
    const sameGraph = seats.filter(({ scope }) => scope === seat.scope);
    const lightest = best(
      sameGraph.filter((other) => !chosen.has(other) && other.health === "good" && hasRoom(other)),
      byLoad,
    );
    if (!lightest || (loadOf(seat) - lightest.load <= widestGap && hasRoom(seat))) continue;
    chosen.delete(seat);
    const next = nextFree(sameGraph);
    chosen.add(next && next.load < seat.load ? next : lightest);
  }
  return {
    pods: [...chosen].map(({ pod }) => pod).sort(),
    isFull: chosen.size < Math.min(replicas, seats.length),
  };
}
