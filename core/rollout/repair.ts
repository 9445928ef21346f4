import type { ModelObject } from "../cluster/models.ts";
import { sleep } from "../time.ts";
import { bring, type Arrival } from "./bring.ts";
import { patienceFor, withClaim } from "./claim.ts";
import type { Site, Turn, WantedModel } from "./model.ts";
import type { Log } from "./progress.ts";
import { isTrialName } from "./record.ts";
import { withSecretSources } from "./secret-source.ts";
import type { Survey } from "./survey.ts";
import { unloadName } from "./unload.ts";

// Giving pods a source that has served needs no trial, and has nothing to go back to.

const lookEveryMs = 1000;

function refill(turn: Turn, uri: string, fields: Partial<WantedModel> = {}): Promise<Arrival> {
  const model = { ...turn.model, ...fields, neverWaits: true };
  const passage = { uri, inUse: true, stopOnRefusal: false, deadline: Date.now() + model.timeoutMs };
  return bring({ ...turn, model }, passage);
}

/** Puts the proven source back where it is missing, as far as the pods allow now. What is wanted stays as it is. */
export function repair(
  site: Site,
  model: WantedModel & { source: string },
  object: ModelObject,
  log: Log,
): Promise<Survey> {
  const patience = patienceFor(model, log);
  return withClaim(site.store, { object, backup: [], retired: false }, patience, async (claim) => {
    const fleet = model.sourceIsSecret ? withSecretSources(site.fleet) : site.fleet;
    const turn = { site: { ...site, fleet }, model, claim, patience, log };
    const { survey, halt } = await refill(turn, model.source);
    // The swaps themselves may be what harms the pods.
    if (halt !== undefined)
      await claim.update((record) => ({ ...record, haltedGeneration: object.metadata.generation }));
    for (const { name } of claim.record.adapters) if (isTrialName(name)) await unloadName(turn, name);
    return survey;
  });
}

/**
 * A trial on a new pod waits for that pod's gate, and the gate for this very adapter, which no keeper may load while
 * it is claimed. So for as long as `trial` takes, pods behind a gate get the source that serves.
 */
export async function keepingWarm<T>(
  turn: Turn,
  uri: string | undefined,
  trial: () => Promise<T>,
): Promise<T> {
  if (uri === undefined) return trial();
  const ended = new AbortController();
  async function warm(serving: string): Promise<void> {
    while (!ended.signal.aborted) {
      const { endpoints } = await turn.site.fleet.discover(turn.model.baseModelName, lookEveryMs);
      if (endpoints.some(({ warming, starting }) => warming && !starting))
        await refill({ ...turn, log: () => undefined }, serving, { keepsOtherVersions: true });
      await sleep(lookEveryMs, ended.signal);
    }
  }
  // What ends this ends the trial too, or else the gate opens by itself.
  const warming = warm(uri).catch(() => undefined);
  try {
    return await trial();
  } finally {
    ended.abort();
    await warming;
  }
}
