import type { Discovery, Endpoint } from "../cluster/discovery.ts";
import type { Fleet, Mark } from "../cluster/fleet.ts";
import { holdingOf, type Goal, type PodView, type RolePlan } from "./plan.ts";
import { PodTracker } from "./pod-tracker.ts";
import type { RoleGroup } from "./roles.ts";

/** The true state of one model at one moment. Outputs, status and messages are all made from it. */
export interface Survey {
  endpoints: { pod: string; address: string; ready: boolean }[];
  services: string[];
  /** The Service that reaches just its holders, where it has one. */
  adapterService?: string;
  ready: number;
  desired: number;
  required: number;
  /** Whether each role has enough ready pods, and at least one, so that requests get through now. */
  serving: boolean;
  /** Whether each role has enough ready pods that no rolling update is about to replace. */
  sufficient: boolean;
  /** Whether so many pods have failed for certain that there can't be enough. */
  cannotStart: boolean;
  /** Everything that isn't as it should be. `subject` is a pod or, failing that, a Deployment or the base model. */
  findings: { subject: string; message: string }[];
}

export const nothingSeen: Survey = {
  endpoints: [],
  services: [],
  ready: 0,
  desired: 0,
  required: 0,
  serving: false,
  sufficient: false,
  cannotStart: false,
  findings: [{ subject: "rollout", message: "not finished" }],
};

export const muteWords = "has stopped answering";

function describe(view: PodView, goal: Goal, { targets, blocked }: RolePlan): string {
  if (view.busy) return view.isMute ? muteWords : "still busy with a load or unload";
  if (view.problem) return view.problem.message;
  if (!targets.includes(view)) return "holds the adapter, and shouldn't";
  if (blocked.includes(view)) return "keeps its old weights, since the new ones failed elsewhere";
  return {
    absent: "not loaded",
    other: "holds weights from another source",
    foreign:
      "holds an adapter of this name that this stack didn't load. Set adopt: true to replace it, or unload it",
    unknown: "hasn't answered yet",
    wanted: "ready",
    ...goal.wording,
  }[holdingOf(view, goal)];
}

/** Why a role has fewer endpoints than it should. */
export function missingPods({ expected, stuck, role }: RoleGroup, missing: number): Survey["findings"] {
  const subject = role === "prefill" ? "prefill workers" : "base model";
  if (expected === undefined) return [{ subject, message: "no pod in the namespace serves it" }];
  if (missing <= 0) return [];
  const causes = stuck.map(({ name, fault }) => ({ subject: name, message: fault.message }));
  return causes.length > 0 ? causes : [{ subject, message: `${missing} more pod(s) yet to start` }];
}

interface RoleSurvey extends Pick<Survey, "endpoints" | "desired" | "required" | "findings"> {
  group: RoleGroup;
  lasting: number;
}

export function joinRoles(parts: RoleSurvey[]): Survey {
  const readyIn = ({ endpoints }: RoleSurvey): number => endpoints.filter(({ ready }) => ready).length;
  const sum = (count: (part: RoleSurvey) => number): number =>
    parts.reduce((total, part) => total + count(part), 0);
  const failedIn = ({ endpoints, stuck }: RoleGroup): number =>
    [...endpoints.filter(({ outdated }) => !outdated).map(({ fault }) => ({ fault, pods: 1 })), ...stuck]
      .filter(({ fault }) => fault?.certain)
      .reduce((total, { pods }) => total + pods, 0);
  return {
    endpoints: parts.flatMap(({ endpoints }) => endpoints).sort((a, b) => a.pod.localeCompare(b.pod)),
    services: parts[0]?.group.services ?? [],
    ready: sum(readyIn),
    desired: sum(({ desired }) => desired),
    required: sum(({ required }) => required),
    // Decode workers can do without a prefill role that has been scaled to nothing.
    serving: parts.every(
      (part) =>
        (part.group.role === "prefill" && part.desired === 0 && parts.length > 1) ||
        readyIn(part) >= Math.max(1, part.required),
    ),
    sufficient: parts.every(({ lasting, required }) => lasting >= required),
    cannotStart: parts.some(
      ({ group, required }) => failedIn(group) > 0 && (group.expected ?? 0) - failedIn(group) < required,
    ),
    findings: parts.flatMap(({ findings }) => findings),
  };
}

const noRoom = {
  subject: "other pods",
  message: "each holds maxAdaptersPerPod already. Raise that, or add workers.",
};

export function surveyOf(goal: Goal, plans: RolePlan[]): Survey {
  const parts = plans.map((rolePlan) => {
    const { group, views, desired, required, lasting, targets, unfinished } = rolePlan;
    const staying = targets.filter(({ endpoint }) => !endpoint.outdated).length;
    const isCrowded = goal.placement?.isFull === true && staying < desired;
    return {
      group,
      endpoints: views.map((view) => ({
        pod: view.endpoint.pod,
        address: view.endpoint.address,
        ready: holdingOf(view, goal) === "wanted",
      })),
      desired: group.expected === undefined ? 0 : desired,
      required,
      lasting,
      findings: [
        ...unfinished.map((view) => ({
          subject: view.endpoint.pod,
          message: describe(view, goal, rolePlan),
        })),
        ...(goal.version === undefined ? [] : isCrowded ? [noRoom] : missingPods(group, desired - staying)),
      ],
    };
  });
  return joinRoles(parts);
}

/** Asks every pod once, and changes nothing. */
export async function askPods(
  fleet: Fleet,
  baseModelName: string,
  name: string,
  markFor: (endpoint: Endpoint) => Mark | undefined,
): Promise<{ discovery: Discovery; views: PodView[] }> {
  const discovery = await fleet.discover(baseModelName);
  const trackers = discovery.endpoints.map(
    (endpoint) => new PodTracker(fleet, name, endpoint, markFor(endpoint)),
  );
  await Promise.all(
    trackers.map(async (tracker) => {
      const { start } = tracker.endpoint;
      if (start === undefined) return;
      const knownSilence = fleet.silent.get(start);
      if (knownSilence) tracker.giveUp(knownSilence);
      else await tracker.list();
      if (tracker.silent && tracker.problem) fleet.silent.set(start, tracker.problem.message);
    }),
  );
  return { discovery, views: trackers };
}

export const readyPods = ({ endpoints }: Survey): string[] =>
  endpoints.filter(({ ready }) => ready).map(({ pod }) => pod);
