import type { Discovery, Endpoint } from "../cluster/discovery.ts";
import type { Mark } from "../cluster/fleet.ts";
import type { MinReady } from "../spec/fields.ts";
import { markBeforeLoad, mayBeTainted } from "./marks.ts";
import { roleGroupsOf, type RoleGroup } from "./roles.ts";

/** The pods chosen for an adapter with `replicas`. */
export interface Placement {
  pods: string[];
  /** Whether more would have been chosen, if they had room. */
  isFull?: boolean;
  /** Whether pods are still to come, which may change the choice. */
  isProvisional?: boolean;
}

/** What the pods should hold under one name. */
export interface Goal {
  name: string;
  /** Undefined when the name is to be unloaded everywhere. */
  version: string | undefined;
  /** These two hold for each role. */
  replicas?: number;
  minReady?: MinReady;
  placement?: Placement;
  /** Whether clients may be asking for the name, so that no pod may drop it while requests go there. */
  inUse?: boolean;
  /** Whether the name is ours even where we have no mark. */
  adopt?: boolean;
  /** Does what the pods allow now, and leaves those that are starting or in trouble for another time. */
  neverWaits?: boolean;
  /** Fills empty pods, and takes any version that is known to be on the others for the wanted one. */
  keepsOtherVersions?: boolean;
  /** Replaces the usual words for what a pod holds. */
  wording?: Partial<Record<Holding, string>>;
}

export interface PodProblem {
  message: string;
  /** `passing` is tried again. `hung` has been waited for in vain by another model. */
  kind: "passing" | "permanent" | "hung";
  /** Whether the pod failed to answer at all, rather than refusing. */
  unreachable: boolean;
}

/** All that is known of one pod. */
export interface PodView {
  endpoint: Endpoint;
  /** Whether it lists the name. Undefined until it has said so since the last change, which isn't a no. */
  listed: boolean | undefined;
  mark: Mark | undefined;
  problem: PodProblem | undefined;
  /** Whether a load or unload is under way. */
  busy: boolean;
  /** Whether this run has sent it a load or unload. */
  touched: boolean;
  /** All that it held when it last said. */
  names?: string[];
  /** Whether it has been in trouble for too long to be counted on. */
  keepsFailing?: boolean;
  /** Whether it has answered nothing for so long that it counts as hung. */
  isMute?: boolean;
}

export type Holding = "wanted" | "other" | "foreign" | "absent" | "unknown";

interface Step {
  pod: string;
  action: "load" | "unload";
}

export interface RolePlan {
  group: RoleGroup;
  views: PodView[];
  /** What can be done now. */
  steps: Step[];
  /** The pods that can be swapped once they are out of traffic. */
  toDrain: PodView[];
  /** The pods that can unload once the name's requests go elsewhere. */
  toLeave: PodView[];
  /** The pods that should hold the adapter. */
  targets: PodView[];
  /** The pods that aren't as they should be, with or without a step. */
  unfinished: PodView[];
  /** Those of them that wait their turn behind a swap that has failed for good. */
  blocked: PodView[];
  /** How many pods should hold the wanted version, and how many must. */
  desired: number;
  required: number;
  /** Ready pods that no rolling update is about to replace. Only these count toward `required`. */
  lasting: number;
}

export function holdingOf({ endpoint, listed, mark }: PodView, goal: Goal): Holding {
  if (listed === undefined) return "unknown";
  if (!listed) return "absent";
  if (!mark) return goal.adopt ? "other" : "foreign";
  const isWanted =
    mark.start === endpoint.start &&
    mark.version !== undefined &&
    (mark.version === goal.version || goal.keepsOtherVersions);
  return isWanted ? "wanted" : "other";
}

function targetsAmong(views: PodView[], { version, replicas, placement }: Goal): PodView[] {
  if (version === undefined) return [];
  return replicas === undefined
    ? views
    : views.filter(({ endpoint }) => placement?.pods.includes(endpoint.pod));
}

const hasSidecar = ({ endpoint }: PodView): boolean => endpoint.server?.hasSidecar === true;

/** Whether something of ours is on the pod, or may be. */
function mayHoldOurs(view: PodView, goal: Goal): boolean {
  const holding = holdingOf(view, goal);
  if (holding === "wanted" || holding === "other") return true;
  // A sidecar brings its adapters back after a restart.
  const isSameLife = view.mark?.start === view.endpoint.start || hasSidecar(view);
  if (view.mark === undefined || !isSameLife) return false;
  // A pending load may still arrive. The worker takes calls for one name in turn, so an unload gets behind it.
  return holding === "unknown" || view.mark.pending === true;
}

function planRole(goal: Goal, views: PodView[], group: RoleGroup): RolePlan {
  const holds = (view: PodView, holding: Holding): boolean => holdingOf(view, goal) === holding;
  const isFree = (view: PodView): boolean =>
    !view.busy && view.listed !== undefined && (view.problem?.kind ?? "passing") === "passing";
  const stepsOf = (pods: PodView[], action: Step["action"]): Step[] =>
    pods.filter(isFree).map(({ endpoint }) => ({ pod: endpoint.pod, action }));

  const targets = targetsAmong(views, goal);
  const holders = targets.filter((view) => holds(view, "wanted"));
  const lasting = holders.filter(({ endpoint }) => !endpoint.outdated).length;
  // Where nothing serves the base model yet, one pod is the least that would be a success.
  const desired = goal.version === undefined ? 0 : Math.min(goal.replicas ?? Infinity, group.expected ?? 1);

  // Dynamo's worker ignores a new source under a loaded name, so a swap is an unload and a load, with a gap between.
  // So is the cure of a taint. A sidecar swaps in one load.
  const needsDrain = (view: PodView): boolean =>
    goal.inUse === true &&
    !hasSidecar(view) &&
    (holds(view, "other") || (holds(view, "absent") && mayBeTainted(view.mark, view.endpoint.start)));
  const inPlace = targets.filter((view) => !needsDrain(view));

  // One pod tries the new version alone, and then the rest follow.
  const trying = inPlace.filter((view) => holds(view, "absent") || (view.touched && !holds(view, "wanted")));
  const stale = inPlace.filter((view) => holds(view, "other"));
  const queued = stale.filter(({ touched }) => !touched);
  const next = holders.length > 0 ? queued : queued.filter(isFree).slice(0, trying.length > 0 ? 0 : 1);
  const swaps = [...stale.filter(({ touched }) => touched), ...next];
  const isTrialLost =
    holders.length === 0 &&
    trying.length > 0 &&
    trying.every(({ problem }) => problem && problem.kind !== "passing");

  const chosen = new Set(targets);
  const isRemoval = goal.version === undefined;
  const surplus = views.filter(
    (view) => !chosen.has(view) && (isRemoval || !view.endpoint.outdated) && mayHoldOurs(view, goal),
  );

  // Leaving takes seconds for each adapter, in which it could get to no new pod.
  const isBadMoment =
    goal.neverWaits &&
    views.some(({ endpoint }) => endpoint.outdated || endpoint.starting || endpoint.warming);
  const leaving = lasting >= desired && !isBadMoment ? surplus : [];
  const toLeave = goal.inUse ? leaving.filter((view) => view.listed && isFree(view)) : [];

  // A sidecar can't list while its engine starts, which takes minutes, but it can forget a name.
  const unlisted = surplus.filter(
    (view) =>
      isRemoval &&
      hasSidecar(view) &&
      view.listed === undefined &&
      view.problem?.kind === "passing" &&
      !view.touched &&
      view.endpoint.start !== undefined,
  );

  return {
    group,
    views,
    steps: [
      ...stepsOf(
        inPlace.filter((view) => holds(view, "absent")),
        "load",
      ),
      ...swaps.flatMap((view) => stepsOf([view], hasSidecar(view) ? "load" : "unload")),
      ...stepsOf(
        leaving.filter((view) => !toLeave.includes(view)),
        "unload",
      ),
      ...unlisted.map(({ endpoint }): Step => ({ pod: endpoint.pod, action: "unload" })),
    ],
    toDrain: targets.filter((view) => needsDrain(view) && isFree(view)),
    toLeave,
    targets,
    unfinished: [...targets.filter((view) => !holds(view, "wanted")), ...surplus],
    blocked: isTrialLost ? queued : [],
    desired,
    required: isRemoval ? 0 : group.required(goal.minReady, desired),
    lasting,
  };
}

/** Decides what to do next. It is pure: any step may be cut short, and the next plan starts from what is there. */
export function plan(goal: Goal, views: PodView[], discovery: Discovery): RolePlan[] {
  return roleGroupsOf(discovery).map((group) =>
    planRole(
      goal,
      views.filter(({ endpoint }) => endpoint.role === group.role),
      group,
    ),
  );
}

/** What to record of a pod before the goal is loaded onto it. */
export function intentFor({ mark, endpoint }: PodView, goal: Goal): Mark {
  return markBeforeLoad(mark, endpoint.start ?? "", goal.version ?? "");
}
