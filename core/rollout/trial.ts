import { isAboutCapacity } from "../cluster/worker-errors.ts";
import { goalOf, type Turn } from "./model.ts";
import { convergeOnRecord } from "./on-record.ts";
import type { Placement, PodView } from "./plan.ts";
import { progressLog } from "./progress.ts";
import { newTrialName } from "./record.ts";
import { confirm } from "./serving-path.ts";
import type { Survey } from "./survey.ts";
import { unloadName } from "./unload.ts";
import { Vigil } from "./vigil.ts";
import { summarize } from "./wording.ts";

const mostPodsTried = 3;

/** Whether its failure says more of the pod than of the source. */
function isUnfit({ keepsFailing, problem, touched }: PodView): boolean {
  if (!keepsFailing || !problem) return false;
  return !touched || problem.kind !== "permanent" || problem.unreachable || isAboutCapacity(problem.message);
}

/** One pod of each role, in one graph: one that gets requests, has shown that it can hold `modelName`, and holds least. */
function trialPods(views: PodView[], modelName: string, before: string[], occupied: string[]): string[] {
  const staying = views.filter(({ endpoint }) => !endpoint.outdated);
  const mayMoveOn = staying.filter((view) => view.touched && isUnfit(view)).length < mostPodsTried;
  const rankOf = (view: PodView): number[] => {
    const { touched, listed, endpoint, names } = view;
    const isKept = touched && before.includes(endpoint.pod) && !(isUnfit(view) && mayMoveOn);
    const flaws = [!isKept, isUnfit(view), touched, listed === undefined, !endpoint.routed];
    const drawbacks = [!names?.includes(modelName), occupied.includes(endpoint.pod)];
    return [...[...flaws, ...drawbacks].map(Number), names?.length ?? 0];
  };
  const ranked = staying.toSorted((a, b) => {
    const other = rankOf(b);
    return (
      rankOf(a)
        .map((rank, index) => rank - (other[index] ?? 0))
        .find(Boolean) ?? 0
    );
  });
  const scope = ranked[0]?.endpoint.scope;
  const roles = [...Map.groupBy(ranked, ({ endpoint }) => endpoint.role).values()];
  const chosen = roles.flatMap(
    (role) => role.find(({ endpoint }) => endpoint.scope === scope) ?? role[0] ?? [],
  );
  return chosen.map(({ endpoint }) => endpoint.pod);
}

async function serveTrial(turn: Turn, name: string, uri: string): Promise<Survey["findings"]> {
  const { site, model, patience, log } = turn;
  const { baseModelName, verify } = model;
  const progress = progressLog(log);
  const trials = site.drains?.trials ?? new Map<string, string[]>();
  const vigil = new Vigil();
  let [askedAt, waitedMs] = [Date.now(), 0];

  /** A pod has one trial at a time, so that one spare place is enough. That wait is one for a turn. */
  function place(views: PodView[]): Promise<Placement> {
    const occupied = [...trials].flatMap(([other, pods]) => (other === name ? [] : pods));
    const best = trialPods(views, model.modelName, trials.get(name) ?? [], occupied);
    const mustWait = best.some((pod) => occupied.includes(pod));
    if (mustWait) waitedMs += Date.now() - askedAt;
    askedAt = Date.now();
    trials.set(name, mustWait ? [] : best);
    return Promise.resolve({ pods: mustWait ? [] : best });
  }

  const { survey, casualties, placement } = await convergeOnRecord(turn, {
    goal: { name, version: goalOf(model, uri).version, replicas: 1 },
    uri,
    deadline: patience.deadline,
    waitedMs: () => waitedMs,
    place,
    vigil,
    onProgress: ({ findings }) => progress(`trying the new source; ${summarize(findings).join("; ")}`),
  });
  patience.deadline += waitedMs;
  if (casualties.length > 0) return casualties;
  if (!survey.sufficient) return survey.findings;
  // With no pod at all there is nothing to harm either.
  if (survey.ready === 0) return [];

  const question = { baseModelName, name, pods: placement?.pods ?? [], verify, deadline: patience.deadline };
  const doubt = await confirm(site.fleet, question, progress);
  const lost = vigil.casualties(await site.fleet.discover(baseModelName));
  if (lost.length > 0) return lost;
  return doubt && (verify ?? doubt.kind !== "unchecked") ? [doubt] : [];
}

/** Proves a source under a name that no client uses. Gives what went wrong. */
export async function tryOut(turn: Turn, uri: string): Promise<Survey["findings"]> {
  const name = newTrialName();
  try {
    const findings = await serveTrial(turn, name, uri);
    await unloadName(turn, name);
    return findings.map(({ subject, message }) => ({
      subject,
      message: message.replaceAll(name, turn.model.modelName),
    }));
  } finally {
    turn.site.drains?.trials.delete(name);
  }
}
