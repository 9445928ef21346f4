import type { dynamic } from "@pulumi/pulumi";
import { messageOf } from "../core/errors.ts";
import type { RolloutResult } from "../core/rollout/roll-out.ts";
import { nothingSeen } from "../core/rollout/survey.ts";
import { describeSurvey, summarize } from "../core/rollout/wording.ts";
import { modelCountsOf, withPinnedSource, type ModelCounts } from "./counts.ts";
import { logFor, PartialFailure, type Properties } from "./host.ts";
import type { ModelState } from "./stored.ts";

// What a model's rollout means to Pulumi, on either target.

export const subjectOf = ({ name }: Properties): string => `model ${String(name)}`;

/** For a first rollout that threw. Some pods may have the adapter by now, and only what is in the state gets deleted. */
export function unfinished(source: string | undefined, error: unknown): RolloutResult {
  return { survey: nothingSeen, source, failure: messageOf(error), backup: [] };
}

export function concludeRollout(
  id: string,
  inputs: Properties & Pick<ModelState, "source" | "commit">,
  { survey, source, failure, backup }: RolloutResult,
  stateWith: (
    outcome: ModelCounts & Pick<ModelState, "drift" | "backup"> & { rolledBack: boolean },
  ) => Properties,
): { id: string; outs: Properties } {
  const drift = summarize(survey.findings);
  const rolledBack = source !== withPinnedSource(inputs).source;
  const outs = stateWith({
    ...modelCountsOf(inputs, { survey, source, rolledBack }),
    drift,
    backup,
    rolledBack,
  });
  if (failure) throw new PartialFailure(id, inputs, outs, `${subjectOf(inputs)}: ${failure}`);
  if (drift.length > 0) logFor(subjectOf(inputs))(`warning: minReady is met, with ${describeSurvey(survey)}`);
  return { id, outs };
}

/** A change to one of the keys in `place` makes it another adapter, and the old one has to be unloaded first. */
export function diffModel(
  state: Properties & Pick<ModelState, "drift" | "source">,
  news: Properties,
  place: string[],
): dynamic.DiffResult {
  const replaces = [...place, "baseModelName", "modelType"].filter((key) => state[key] !== news[key]);
  const needsWork = replaces.length > 0 || state.drift.length > 0 || state.source !== news.source;
  // Left undefined, Pulumi compares the inputs itself and shows which have changed.
  return { changes: needsWork || undefined, replaces, deleteBeforeReplace: true };
}
