import { recentMs } from "../cluster/fleet.ts";
import { pinned } from "../sources/pin.ts";
import { bring, type Arrival, type Passage } from "./bring.ts";
import type { Memory, Turn } from "./model.ts";
import { observeAdapter } from "./observe.ts";
import { progressLog } from "./progress.ts";
import { entryOf, versionOf, withEntry, type Entry, type ModelRecord } from "./record.ts";
import { keepingWarm } from "./repair.ts";
import { confirm, digestOfVerify, discounted, type Doubt } from "./serving-path.ts";
import { readyPods, type Survey } from "./survey.ts";
import { tryOut } from "./trial.ts";
import { describeShortfall, describeSurvey, headed } from "./wording.ts";

// One name's way to its wanted source: a trial, the pods, the serving path, and back again if any of them fails.

export interface Change {
  survey: Survey;
  /** The source that the survey is for: the wanted one, or the one that the pods went back to. */
  source?: string;
  /** Why the update must fail. What was done is kept. */
  failure?: string;
  /** Set when the pods serve the earlier source. */
  rollback?: string;
}

export function earlierSource({ proven }: Partial<Entry>, uri: string, memory: Memory): string | undefined {
  // A secret source is in no record.
  const remembered = [memory.source, uri].flatMap((source) =>
    source ? [pinned(source, proven?.commit)] : [],
  );
  return [proven?.uri, ...remembered].find(
    (old) => old !== undefined && old !== uri && versionOf(old) === proven?.version,
  );
}

/** Asks the serving path. Workers that have failed to publish the adapter load it again, once. */
async function bringAndConfirm(
  turn: Turn,
  passage: Passage,
  mustVerify: boolean,
): Promise<Arrival & { doubt?: Doubt }> {
  const { site, model, claim, log } = turn;
  const { baseModelName, modelName: name } = model;
  for (let isRepair = false; ; isRepair = true) {
    const arrival = await bring(turn, {
      ...passage,
      deadline: isRepair ? Date.now() + model.timeoutMs : passage.deadline,
    });
    const { survey, halt, refusals } = arrival;
    if (!survey.serving || halt !== undefined || (passage.stopOnRefusal && refusals.length > 0))
      return arrival;
    const pods = readyPods(survey);
    const verify = mustVerify ? model.verify : undefined;
    const doubt = await confirm(
      site.fleet,
      {
        baseModelName,
        name,
        pods,
        verify,
        deadline: passage.deadline,
        maxAgeMs: passage.inUse ? 0 : recentMs,
      },
      progressLog(log),
    );
    if (doubt?.kind === "unchecked" && !verify) {
      log(`warning: couldn't confirm that requests reach it. ${doubt.subject}: ${doubt.message}`);
      return arrival;
    }
    if (doubt?.kind !== "unpublished" || isRepair) return { ...arrival, doubt };
    log(`${doubt.subject}: ${doubt.message}. Loading it again.`);
    await claim.update((record) => {
      const marks = Object.entries(entryOf(record, name)?.pods ?? {});
      return withEntry(record, name, {
        pods: Object.fromEntries(marks.map(([pod, { start }]) => [pod, { start }])),
      });
    });
  }
}

async function surveyNow({ site, model, claim }: Turn, uri: string): Promise<Survey> {
  return (await observeAdapter(site, model, entryOf(claim.record, model.modelName), versionOf(uri))).survey;
}

async function markOutcome({ claim }: Turn, { failed = false, halted = false }): Promise<void> {
  const generation = claim.object?.metadata.generation;
  const [failedGeneration, haltedGeneration] = [
    failed ? generation : undefined,
    halted ? generation : undefined,
  ];
  if (
    claim.record.failedGeneration !== failedGeneration ||
    claim.record.haltedGeneration !== haltedGeneration
  )
    await claim.update((record) => ({ ...record, failedGeneration, haltedGeneration }));
}

async function rollBack(turn: Turn, cause: string, uri: string, earlier: string): Promise<Change> {
  const { model } = turn;
  turn.log("the new source can't be rolled out; going back to the previous one");
  await markOutcome(turn, { failed: true });
  // Pods that are out of reach aren't waited for a second time, and don't keep the others from going back.
  const { survey, halt } = await bring(
    { ...turn, model: { ...model, minReady: 0 } },
    {
      uri: earlier,
      fallback: uri,
      inUse: true,
      stopOnRefusal: false,
      deadline: Date.now() + model.timeoutMs,
    },
  );
  if (halt !== undefined) await markOutcome(turn, { failed: true, halted: true });
  const stopped = halt === undefined ? "" : `\nThat stopped early, since a pod was lost. ${halt}`;
  const rollback = `${cause}\nRolled back to the previous source: ${describeSurvey(survey)}.${stopped}`;
  return { survey, source: earlier, failure: rollback, rollback };
}

/** Going back would touch more pods, and the swap itself may be what harms them. */
async function standStill(
  turn: Turn,
  halt: string,
  uri: string,
  earlier: string | undefined,
): Promise<Change> {
  const cause = `A pod was lost during a swap, so no other has been touched since. ${halt}`;
  const survey = await surveyNow(turn, uri);
  const mixed = `${cause}\nThe new source has ${describeSurvey(survey)}. Run pulumi up to finish, or with the previous source to go back.`;
  // The stack's state is the only place for a secret source, which the next run needs in order to go back.
  const countsEarlier = earlier !== undefined && (survey.ready === 0 || turn.model.sourceIsSecret === true);
  await markOutcome(turn, { failed: countsEarlier, halted: true });
  if (!countsEarlier) return { survey: { ...survey, serving: false }, source: uri, failure: mixed };
  const kept = await surveyNow(turn, earlier);
  const rollback = `${survey.ready > 0 ? mixed : cause}\nThe previous source still serves: ${describeSurvey(kept)}.`;
  return { survey: kept, source: earlier, failure: rollback, rollback };
}

function causeOfFailure(
  { survey, refusals, hindrances, timedOut, doubt }: Arrival & { doubt?: Doubt },
  timeoutMs: number,
): string | undefined {
  if (refusals.length > 0) return headed("The new source was refused.", refusals);
  if (hindrances.length > 0) return headed("A pod can't be taken out of traffic.", hindrances);
  if (doubt) return headed("The new source doesn't serve.", [doubt]);
  return survey.sufficient
    ? undefined
    : `The new source failed: ${describeShortfall(survey, timedOut ? timeoutMs : undefined)}`;
}

/** Whether a version is first proved under another name. A sidecar's every load is that already. */
export function needsTrial({ verify }: Turn["model"], inUse: boolean, onServers: boolean): boolean {
  return verify !== undefined || (inUse && !onServers);
}

/** Why a new source may not go onto the pods. */
async function vet(
  turn: Turn,
  uri: string,
  inUse: boolean,
  earlier: string | undefined,
): Promise<string | undefined> {
  const { site, model } = turn;
  if (!needsTrial(model, inUse, false)) return undefined;
  const { endpoints } = await site.fleet.discover(model.baseModelName);
  const onServers = endpoints.length > 0 && endpoints.every(({ server }) => server);
  const findings = needsTrial(model, inUse, onServers)
    ? await keepingWarm(turn, earlier, () => tryOut(turn, uri))
    : [];
  return findings.length > 0
    ? headed("The new source was refused in its trial, before any client could get it.", findings)
    : undefined;
}

async function change(turn: Turn, uri: string, earlier: string | undefined): Promise<Change> {
  const { model, claim, patience } = turn;
  const { modelName, sourceIsSecret, commit, timeoutMs } = model;
  const proven = entryOf(claim.record, modelName)?.proven;
  const [version, verified] = [versionOf(uri), digestOfVerify(model.verify)];
  const isNew = proven?.version !== version;
  const inUse = proven !== undefined || model.adopt === true;

  const objection = model.refusal ?? (isNew ? await vet(turn, uri, inUse, earlier) : undefined);
  if (objection !== undefined) {
    if (earlier !== undefined) return rollBack(turn, objection, uri, earlier);
    return { survey: await surveyNow(turn, uri), source: uri, failure: objection };
  }

  const passage = {
    uri,
    fallback: earlier,
    inUse,
    stopOnRefusal: earlier !== undefined,
    deadline: patience.deadline,
  };
  const arrival = await bringAndConfirm(
    turn,
    passage,
    !isNew && verified !== undefined && verified !== proven.verified,
  );
  const { halt, doubt, timedOut } = arrival;
  if (halt !== undefined) return standStill(turn, halt, uri, earlier);
  const cause = causeOfFailure(arrival, timeoutMs);
  if (cause !== undefined && earlier !== undefined) return rollBack(turn, cause, uri, earlier);

  const survey = doubt ? discounted(arrival.survey, doubt) : arrival.survey;
  // A first load that reached only some pods is still the best there is to go back to.
  if (survey.ready > 0) {
    const hasPassed = isNew || arrival.survey.serving;
    const next = {
      version,
      uri: sourceIsSecret ? undefined : uri,
      commit,
      verified: hasPassed ? verified : proven.verified,
    };
    const prove = (record: ModelRecord): ModelRecord => withEntry(record, modelName, { proven: next });
    // If a crash loses it, the next run does a first load again, and finds it done.
    if (!inUse) claim.note(prove);
    else if (JSON.stringify(next) !== JSON.stringify(proven)) await claim.update(prove);
  }
  await markOutcome(turn, {});
  return {
    survey,
    source: uri,
    failure: survey.sufficient ? undefined : describeShortfall(survey, timedOut ? timeoutMs : undefined),
  };
}

/** Loads the wanted source. If it replaces one that has served and then fails, every pod goes back to that. */
export function changeSource(turn: Turn, uri: string, memory: Memory): Promise<Change> {
  const { site, model, claim } = turn;
  const entry = entryOf(claim.record, model.modelName);
  const earlier = earlierSource(entry ?? {}, uri, memory);
  const work = (): Promise<Change> => change(turn, uri, earlier);
  const isSwap = entry?.proven ? entry.proven.version !== versionOf(uri) : model.adopt;
  const attendance = {
    baseModelName: model.baseModelName,
    name: model.modelName,
    uris: [earlier ?? uri, uri],
  };
  return site.drains && isSwap ? site.drains.attend(attendance, work) : work();
}
