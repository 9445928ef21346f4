import { isDeepStrictEqual } from "node:util";
import type { Discovery } from "../../cluster/discovery.ts";
import { draining } from "../../cluster/pods.ts";
import { digest } from "../../names.ts";
import type { Task } from "../converge.ts";
import { mayBeTainted } from "../marks.ts";
import type { Turn, WantedModel } from "../model.ts";
import { choosePods, type Seat } from "./choose.ts";
import type { Placements } from "./placer.ts";
import { holdingOf, intentFor, type Goal, type Placement, type PodView } from "../plan.ts";
import { entryOf, isTrialName, withEntry, type Entry } from "../record.ts";
import { roleGroupsOf } from "../roles.ts";

/** New pods turn up one by one. Choosing among the first few would only lead to moves. */
const latecomerGraceMs = 15_000;
/** A pod that has just started is unready until its next probe. */
const doubtGraceMs = 6000;
/** When this many pods more than `replicas` have failed and none has succeeded, the fault is the adapter's. */
const sparesTried = 2;
const takenAgeMs = 1000;

function healthOf(view: PodView, goal: Goal): Seat["health"] {
  if (view.keepsFailing || holdingOf(view, goal) === "foreign") return "failing";
  const { problem, listed, mark, endpoint } = view;
  const hasRefused = listed === false && mayBeTainted(mark, endpoint.start);
  const isUnready = !endpoint.routed && endpoint.traffic !== draining && !endpoint.warming;
  return hasRefused || ((problem ?? isUnready) && !endpoint.starting) ? "doubtful" : "good";
}

/** How many more of one role's pods an adapter is going to be given. */
function lackOf(placed: Entry["placed"], pods: Set<string>): number {
  if (!placed) return 0;
  return Math.min(placed.replicas, pods.size) - placed.pods.filter((pod) => pods.has(pod)).length;
}

const namesOf = (views: PodView[]): Set<string> => new Set(views.map(({ endpoint }) => endpoint.pod));

/** How many other adapters each pod of one role will have, once those that lack a pod have one. */
function loadsOf(views: PodView[], own: string, ownPods: string[], taken: Placements): Map<PodView, number> {
  const others = [...taken].filter(([name]) => name !== own && !isTrialName(name));
  const isUnrecorded = (name: string): boolean => name !== own && !isTrialName(name) && !taken.has(name);
  const allPlaced = others.flatMap(([, placed]) => placed ?? []);
  const onAll = others.length - allPlaced.length;
  const seats = new Map<string, number>();
  for (const { pods } of allPlaced) for (const pod of pods) seats.set(pod, (seats.get(pod) ?? 0) + 1);
  // One that can't say what it holds, such as a sidecar that is restoring, mustn't look empty.
  const unrecorded = views.map(({ names }) => names?.filter(isUnrecorded).length);
  const assumed = Math.max(0, ...unrecorded.map((count) => count ?? 0));
  const loads = new Map(
    views.map((view, index) => [
      view,
      onAll + (seats.get(view.endpoint.pod) ?? 0) + (unrecorded[index] ?? assumed),
    ]),
  );
  const loadOf = (view: PodView): number => loads.get(view) ?? 0;
  const fullness = (view: PodView): number => loadOf(view) + Number(ownPods.includes(view.endpoint.pod));
  const pods = namesOf(views);
  // The widest first, since they have the least choice.
  for (const placed of allPlaced.sort((a, b) => b.replicas - a.replicas)) {
    const lacking = lackOf(placed, pods);
    if (lacking <= 0) continue;
    const free = views.filter(({ endpoint }) => !placed.pods.includes(endpoint.pod));
    for (const view of free.sort((a, b) => fullness(a) - fullness(b)).slice(0, lacking))
      loads.set(view, loadOf(view) + 1);
  }
  return loads;
}

const staying = (views: PodView[]): PodView[] => views.filter(({ endpoint }) => !endpoint.outdated);

/** Whether pods that nothing holds up have yet to get an address. */
function awaitsPods(discovery: Discovery): boolean {
  return roleGroupsOf(discovery).some(({ endpoints, stuck, expected = 0 }) => {
    const known = endpoints.filter(({ outdated }) => !outdated).length;
    return stuck.reduce((sum, { pods }) => sum + pods, known) < expected;
  });
}

/** Where an adapter in use has lost its last holder and its next ones are still starting, any pod that answers steps in. */
function stopgaps(goal: Goal, views: PodView[], chosen: string[]): string[] {
  if (!goal.inUse || !goal.neverWaits) return [];
  return [...Map.groupBy(views, ({ endpoint }) => endpoint.role).values()].flatMap((role) => {
    const answering = role.filter(({ listed, busy }) => listed !== undefined || busy);
    if (answering.some(({ listed, endpoint }) => listed === true || chosen.includes(endpoint.pod))) return [];
    const rank = ({ endpoint }: PodView): string => digest(`${goal.name} ${endpoint.pod}`, 8);
    const able = answering.filter((view) => healthOf(view, goal) === "good");
    return able.sort((a, b) => rank(a).localeCompare(rank(b)))[0]?.endpoint.pod ?? [];
  });
}

/** The choice for each role, given the other adapters' pods and this one's so far. */
export function placementFor(
  model: WantedModel,
  goal: Goal,
  views: PodView[],
  { taken, placed, shunned }: { taken: Placements; placed: string[]; shunned?: Set<string> },
): Placement {
  const demand = { name: goal.name, replicas: goal.replicas ?? Infinity, cap: model.maxAdaptersPerPod };
  const roles = [...Map.groupBy(staying(views), ({ endpoint }) => endpoint.role).values()];
  // A request needs both roles in one graph, so the second follows the first.
  let graphs: Set<string | undefined> | undefined;
  const choices = roles.map((role) => {
    const seats = [...loadsOf(role, goal.name, placed, taken)].map(([view, load]): Seat => {
      const { pod, node, scope } = view.endpoint;
      const holds = ["wanted", "other"].includes(holdingOf(view, goal));
      const own = shunned?.has(pod) ? "failing" : healthOf(view, goal);
      const health = own === "good" && graphs?.has(scope) === false ? "doubtful" : own;
      return { pod, node, scope, load, isPlaced: placed.includes(pod), holds, health };
    });
    const pods = namesOf(role);
    const choice = choosePods(seats, {
      ...demand,
      isTight: [...taken].some(([name, other]) => name !== goal.name && lackOf(other, pods) > 0),
    });
    graphs = new Set(seats.filter(({ pod }) => choice.pods.includes(pod)).map(({ scope }) => scope));
    return choice;
  });
  const chosen = choices.flatMap(({ pods }) => pods);
  return {
    pods: [...chosen, ...stopgaps(goal, views, chosen)].sort(),
    isFull: choices.some(({ isFull }) => isFull),
  };
}

/** The marks that a first load is about to record. Saved with the choice, they need no write of their own. */
function firstIntents(goal: Goal, views: PodView[], chosen: string[]): Entry["pods"] {
  const lacking = views.filter(
    (view) => chosen.includes(view.endpoint.pod) && holdingOf(view, goal) === "absent",
  );
  return Object.fromEntries(lacking.map((view) => [view.endpoint.pod, intentFor(view, goal)]));
}

/** Chooses a model's pods during its rollout, and again whenever one of them comes, goes or fails. */
export function placing(
  { site, model, claim }: Turn,
  goal: Goal,
  failedElsewhere: ReadonlyMap<string, string>,
): Task["place"] {
  const { replicas, name } = goal;
  if (replicas === undefined) return undefined;
  const patientUntil = Date.now() + latecomerGraceMs;
  const shunned = new Set<string>();
  const loadedStarts = new Map<string, string | undefined>();
  let doubtedAt: number | undefined;
  let last: { circumstances: string; placement: Placement } | undefined;

  const decide = async (views: PodView[]): Promise<Placement> => {
    const placed = last?.placement.pods ?? entryOf(claim.record, name)?.placed?.pods ?? [];
    const choose = (taken: Placements): Placement =>
      placementFor(model, goal, views, { taken, placed, shunned });
    // Keeping a choice needs no turn.
    const likely = placed.length > 0 && choose(await site.placer.taken(model.baseModelName, takenAgeMs));
    if (likely && site.drains && isDeepStrictEqual(likely.pods, placed)) return likely;
    return site.placer.decide({
      baseModelName: model.baseModelName,
      name,
      replicas,
      isCapped: model.maxAdaptersPerPod !== undefined,
      choose,
      save: (pods) =>
        claim.update((record) => {
          const isFirst = !goal.inUse && entryOf(record, name) === undefined;
          const intents = isFirst && { pods: firstIntents(goal, views, pods) };
          return withEntry(record, name, { placed: { replicas, pods }, ...intents });
        }),
    });
  };

  return async (views, discovery) => {
    const isProvisional = awaitsPods(discovery);
    if (!last) {
      const isUnheard = views.some(({ listed, problem }) => listed === undefined && !problem);
      const isInDoubt = staying(views).some((view) => healthOf(view, goal) === "doubtful");
      if (isInDoubt) doubtedAt ??= Date.now();
      const mayClearUp = isInDoubt && Date.now() < (doubtedAt ?? 0) + doubtGraceMs;
      const mayWait =
        !goal.inUse && !goal.neverWaits && (mayClearUp || (isProvisional && Date.now() < patientUntil));
      if (isUnheard || mayWait)
        return { pods: entryOf(claim.record, name)?.placed?.pods ?? [], isProvisional: true };
    }
    for (const { keepsFailing, touched, endpoint } of views) {
      const { pod, start } = endpoint;
      if (touched) loadedStarts.set(pod, start);
      const hasDied = loadedStarts.has(pod) && loadedStarts.get(pod) !== start;
      if ((keepsFailing && touched) || hasDied || failedElsewhere.has(pod)) shunned.add(pod);
    }
    const isServed = views.some((view) => holdingOf(view, goal) === "wanted");
    const isHopeless = !isServed && shunned.size >= replicas + sparesTried;
    const circumstances = staying(views)
      .map(
        (view) => `${view.endpoint.pod} ${shunned.has(view.endpoint.pod) ? "failing" : healthOf(view, goal)}`,
      )
      .join();
    if (!last || (last.circumstances !== circumstances && !isHopeless))
      last = { circumstances, placement: await decide(views) };
    return { ...last.placement, isProvisional, isFull: last.placement.isFull && !isProvisional };
  };
}
