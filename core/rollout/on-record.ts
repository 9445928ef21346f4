import { isDeepStrictEqual } from "node:util";
import { converge, type Outcome, type Task } from "./converge.ts";
import type { Turn } from "./model.ts";
import { withCachedSource } from "./ownership.ts";
import type { Goal } from "./plan.ts";
import { entryOf, recordOf, withEntry, type Entry, type ModelRecord } from "./record.ts";

/** With `only`, the marks of all other pods stay: several pods of one name can be at work side by side. */
function withMarks(
  record: ModelRecord,
  { name, replicas }: Goal,
  marks: Entry["pods"],
  only?: string[],
): ModelRecord {
  const entry = entryOf(record, name);
  const isOwn = ([pod]: [string, unknown]): boolean => only?.includes(pod) ?? true;
  const pods = [
    ...Object.entries(entry?.pods ?? {}).filter((mark) => !isOwn(mark)),
    ...Object.entries(marks).filter(isOwn),
  ];
  // With no `placed` at all, it would count as being on every pod.
  const placed = replicas === undefined ? entry?.placed : { replicas, pods: entry?.placed?.pods ?? [] };
  return withEntry(record, name, { pods: Object.fromEntries(pods), placed });
}

export function saveMarks({ claim }: Turn, goal: Goal, marks: Entry["pods"], only?: string[]): Promise<void> {
  return claim.update((record) => withMarks(record, goal, marks, only));
}

/** Converges under a model's claim, from the marks in its record and back into them. */
export async function convergeOnRecord(
  turn: Turn,
  task: Partial<Task> & Pick<Task, "goal">,
): Promise<Outcome> {
  const { site, model, claim } = turn;
  const { goal, uri, only } = task;
  const outcome = await converge(site.fleet, {
    baseModelName: model.baseModelName,
    marks: entryOf(claim.record, goal.name)?.pods ?? {},
    deadline: Date.now() + model.timeoutMs,
    async saveMarks(marks) {
      const isSaved = !only && isDeepStrictEqual(entryOf(recordOf(claim.object), goal.name)?.pods, marks);
      if (!isSaved) await saveMarks(turn, goal, marks, only);
    },
    ...task,
    assertMayContinue() {
      claim.assertHeld();
      task.assertMayContinue?.();
    },
  });
  const settle = (record: ModelRecord): ModelRecord =>
    withMarks(
      outcome.downloaded && uri !== undefined ? withCachedSource(record, uri) : record,
      goal,
      outcome.marks,
      only,
    );
  // Where a repair or a first load has gone well, the intents on record are true as they stand.
  if ((goal.neverWaits || task.isFirstLoad) && outcome.survey.findings.length + outcome.toLeave.length === 0)
    claim.note(settle);
  else await claim.update(settle);
  return outcome;
}
