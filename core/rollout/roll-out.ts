import type { ModelObject } from "../cluster/models.ts";
import { UserError } from "../errors.ts";
import { registryKey } from "../names.ts";
import { awaitBase } from "./base-model.ts";
import { changeSource, type Change } from "./change.ts";
import { patienceFor, withClaim } from "./claim.ts";
import { orderOf, type Memory, type Site, type Turn, type WantedModel } from "./model.ts";
import { awaitOperator } from "./operator-model.ts";
import { inTurnFor, takeName } from "./ownership.ts";
import type { Log } from "./progress.ts";
import { isTrialName, type Entry } from "./record.ts";
import { withSecretSources } from "./secret-source.ts";
import { publishStatus } from "./status.ts";
import { unloadName } from "./unload.ts";
import { describeShortfall, summarize } from "./wording.ts";

export interface RolloutResult extends Omit<Change, "rollback"> {
  /** The object's record, for the stack's state to keep a copy of. */
  backup: Entry[];
}

async function rollOutAdapter(turn: Turn, uri: string, memory: Memory): Promise<Change> {
  const { site, model, claim, patience } = turn;
  const oldNames = claim.record.adapters.map(({ name }) => name).filter((name) => name !== model.modelName);
  // The new name loads before the old one goes, unless the worker can't hold both. A trial was left by a crash.
  const isInTheWay = (name: string): boolean =>
    isTrialName(name) || registryKey(name) === registryKey(model.modelName);
  for (const name of oldNames.filter(isInTheWay)) await unloadName(turn, name);

  const result = await inTurnFor(model.baseModelName, model.modelName, async () => {
    await takeName(site.store, claim, model, patience);
    return changeSource(turn, uri, memory);
  });
  if (result.failure) return result;
  try {
    for (const name of oldNames.filter((name) => !isInTheWay(name))) await unloadName(turn, name);
    return result;
  } catch (error) {
    if (error instanceof UserError) return { ...result, failure: error.message };
    throw error;
  }
}

/** Makes the pods hold what a model's object asks for, and writes its status. Create and update are both this. */
export async function rollOut(
  site: Site,
  model: WantedModel,
  object: ModelObject,
  memory: Memory,
  log: Log,
): Promise<RolloutResult> {
  const { source } = model;
  if (source === undefined || model.operator) {
    const survey = model.operator
      ? await awaitOperator(site, model, log)
      : await awaitBase(site.fleet, model, log);
    if (!model.operator) await publishStatus(site.store, object, survey);
    return { survey, source, failure: survey.sufficient ? undefined : describeShortfall(survey), backup: [] };
  }

  await site.drains?.mend(model.baseModelName, model.drainTimeMs);
  const patience = patienceFor(model, log);
  const start = { object, backup: memory.backup, retired: false, order: orderOf(model, source, object) };
  return withClaim(site.store, start, patience, async (claim) => {
    const fleet = model.sourceIsSecret ? withSecretSources(site.fleet) : site.fleet;
    const { rollback, ...result } = await rollOutAdapter(
      { site: { ...site, fleet }, model, claim, patience, log },
      source,
      memory,
    );
    if (claim.object) {
      claim.see(await publishStatus(site.store, claim.object, result.survey, rollback));
      const message = rollback ?? summarize(result.survey.findings).join("; ");
      if (message)
        await site.store.recordEvent(claim.object, {
          type: "Warning",
          reason: "PartialEndpointFailure",
          message,
        });
    }
    return { ...result, backup: claim.record.adapters };
  });
}
