import { retireOnDocker, siteOnDocker } from "../core/docker/site.ts";
import { forecast } from "../core/rollout/forecast.ts";
import { inspect } from "../core/rollout/inspect.ts";
import { rollOut } from "../core/rollout/roll-out.ts";
import { modelCountsOf, withPinnedSource } from "./counts.ts";
import { sidecarsOf } from "./daemons.ts";
import {
  explained,
  hasUnknowns,
  logFor,
  readState,
  writeState,
  type Properties,
  type Provider,
} from "./host.ts";
import { concludeRollout, diffModel, subjectOf, unfinished } from "./model-outcome.ts";
import { checkedInputs, preflight, review, type Reviewer } from "./model-review.ts";
import { dockerModelInputs, dockerModelState, stateFormat, type DockerModelState } from "./stored.ts";

const reviewer: Reviewer = {
  liveLimits: () => Promise.resolve([]),
  forecast(properties, state) {
    const inputs = dockerModelInputs.safeParse({ ...properties, containerIds: [], limitsDigest: "" }).data;
    if (!inputs || hasUnknowns(inputs)) return undefined;
    const [model, memory] = [withPinnedSource(inputs), state ?? { backup: [] }];
    return siteOnDocker(sidecarsOf(inputs), model, memory).then((site) => forecast(site, model, memory));
  },
};

async function apply(
  properties: Properties,
  old?: DockerModelState,
): Promise<{ id: string; outs: Properties }> {
  const inputs = dockerModelInputs.parse(properties);
  const memory = old ?? { backup: [] };
  const model = { ...withPinnedSource(inputs), refusal: await preflight(properties, old, reviewer) };
  const site = await siteOnDocker(sidecarsOf(inputs), model, memory);
  const result = await rollOut(site, model, site.object, memory, logFor(subjectOf(properties))).catch(
    (error: unknown) => {
      if (old) throw error;
      return unfinished(model.source, error);
    },
  );
  return concludeRollout(inputs.name, { ...properties, ...inputs }, result, (outcome) =>
    writeState(dockerModelState, { ...inputs, ...outcome, format: stateFormat }),
  );
}

/** Keeps one model's adapter on the Docker servers of its base. */
export const dockerRollout: Provider = {
  check: (olds, news) =>
    explained(subjectOf(news), async () => ({ inputs: await checkedInputs(olds, news, reviewer) })),

  diff: (_id, olds, news) =>
    explained(subjectOf(news), async () => {
      const state = readState(dockerModelState, olds);
      const diff = diffModel(state, news, ["host", "name"]);
      if (diff.replaces?.length === 0) await review(news, state, reviewer);
      return diff;
    }),

  create: (inputs) => explained(subjectOf(inputs), () => apply(inputs)),

  update: (_id, olds, news) =>
    explained(subjectOf(news), () => apply(news, readState(dockerModelState, olds))),

  read: (id, properties = {}) =>
    explained(subjectOf(properties), async () => {
      const state = readState(dockerModelState, properties);
      const site = await siteOnDocker(sidecarsOf(state), state, state);
      const inspection = await inspect(site, withPinnedSource(state), site.object, state);
      const { drift, backup } = inspection;
      for (const line of drift) logFor(subjectOf(properties))(`drift: ${line}`);
      const counts = modelCountsOf(state, inspection);
      // A replica that is down says nothing, so only the old record still shows what it holds.
      const kept = site.unlisted.length > 0 ? state.backup : backup;
      return { id, props: writeState(dockerModelState, { ...state, ...counts, drift, backup: kept }) };
    }),

  delete: (_id, properties) =>
    explained(subjectOf(properties), () => {
      const state = readState(dockerModelState, properties);
      return retireOnDocker(sidecarsOf(state), state, state, logFor(subjectOf(properties)));
    }),
};
