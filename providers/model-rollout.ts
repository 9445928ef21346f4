import type { ModelObject } from "../core/cluster/models.ts";
import { UserError } from "../core/errors.ts";
import { findOwnObject, type Site } from "../core/rollout/model.ts";
import { conflictWith } from "../core/rollout/ownership.ts";
import { apiFor, assertSameCluster, glanceAt, liveLimitsFor, siteFor } from "./clusters.ts";
import { modelCountsOf, withPinnedSource } from "./counts.ts";
import {
  explained,
  hasUnknowns,
  logFor,
  readState,
  writeState,
  type Properties,
  type Provider,
} from "./host.ts";
import { driftToRepair } from "./hung-pods.ts";
import { concludeRollout, diffModel, subjectOf, unfinished } from "./model-outcome.ts";
import { checkedInputs, preflight, review, type Reviewer } from "./model-review.ts";
import { rolloutsOf } from "./rollouts.ts";
import { modelInputs, modelState, stateFormat, type ModelInputs, type ModelState } from "./stored.ts";

const idOf = ({ namespace, name }: ModelInputs): string => `${namespace}/${name}`;

/** Undefined in a preview that can't know them. */
function knownInputs(properties: Properties): ModelInputs | undefined {
  const inputs = modelInputs.safeParse({
    ...properties,
    objectUid: "",
    workers: [],
    limits: [],
    limitsDigest: "",
  }).data;
  return hasUnknowns(inputs) ? undefined : inputs;
}

const reviewer: Reviewer = {
  liveLimits(properties) {
    const inputs = knownInputs(properties);
    return inputs ? liveLimitsFor(inputs) : Promise.resolve([]);
  },
  forecast(properties, state) {
    const inputs = knownInputs(properties);
    return inputs && rolloutsOf(withPinnedSource(inputs)).forecast(state ?? { backup: [] });
  },
};

/** Create and update are one: each goes on from whatever the pods and the object's record show. */
async function apply(properties: Properties, memory?: ModelState): Promise<{ id: string; outs: Properties }> {
  const inputs = modelInputs.parse(properties);
  const [site, log] = [siteFor(inputs), logFor(subjectOf(properties))];
  const server = await apiFor(inputs.connection).server();
  const object = await site.store.get(inputs.name);
  if (object?.metadata.uid !== inputs.objectUid) {
    throw new UserError(
      `The DynamoModel object that Pulumi made isn't at ${server}. ` +
        'If it was deleted, run "pulumi up --refresh". Otherwise the kubeconfig points at another cluster.',
    );
  }
  const model = { ...withPinnedSource(inputs), refusal: await preflight(properties, memory, reviewer) };
  const result = await rolloutsOf(model)
    .rollOut(object, memory ?? { backup: [] }, log)
    .catch((error: unknown) => {
      if (memory) throw error;
      return unfinished(model.source, error);
    })
    .finally(() => glanceAt(inputs).glance.forget());
  return concludeRollout(idOf(inputs), { ...properties, ...inputs }, result, (outcome) =>
    writeState(modelState, { ...inputs, ...outcome, format: stateFormat, server }),
  );
}

function rememberSource(state: ModelState): void {
  const { source } = withPinnedSource(state);
  if (source && state.sourceIsSecret)
    siteFor(state).drains?.remember(state.baseModelName, state.modelName, source);
}

async function findStoredObject(site: Site, state: ModelState): Promise<ModelObject | undefined> {
  const object = await findOwnObject(site.store, state);
  if (object?.metadata.uid !== state.objectUid) await assertSameCluster(state);
  return object;
}

const operatorKeepsWeights =
  "source.uri has changed, but Dynamo's operator would call the adapter ready while the old weights go on serving. " +
  "Give the new version a new modelName.";

const objectsAtCheck = new WeakMap<Site, Promise<ModelObject[]>>();

/** Brings a clash with what is already in the cluster forward to the preview. The rollout checks again. */
async function findConflict(olds: Properties, news: Properties): Promise<string | undefined> {
  const inputs = knownInputs(news);
  const isChanged = ["modelName", "source", "adopt"].some((key) => olds[key] !== news[key]);
  if (!inputs?.source || !isChanged) return undefined;
  if (inputs.operator) {
    const isSameAdapter = ["modelName", "baseModelName", "namespace"].every((key) => olds[key] === news[key]);
    return isSameAdapter && olds.source !== undefined && olds.source !== news.source
      ? operatorKeepsWeights
      : undefined;
  }
  const site = siteFor(inputs);
  // The cluster may not exist yet.
  const objects = objectsAtCheck.get(site) ?? site.store.list().catch(() => []);
  objectsAtCheck.set(site, objects);
  return conflictWith(inputs, await objects);
}

/** Keeps one model's adapter on the pods that serve its base. */
export const modelRollout: Provider = {
  check: (olds, news) =>
    explained(subjectOf(news), async () => {
      const reason = await findConflict(olds, news);
      return reason
        ? { inputs: news, failures: [{ property: "", reason: `${subjectOf(news)}: ${reason}` }] }
        : { inputs: await checkedInputs(olds, news, reviewer), failures: [] };
    }),

  diff: (_id, olds, news) =>
    explained(subjectOf(news), async () => {
      const stored = readState(modelState, olds);
      const state = { ...stored, drift: driftToRepair(stored) };
      rememberSource(state);
      // When Pulumi is about to replace the object, it asks with these unknown.
      const diff = diffModel(state, news, ["name", "namespace"]);
      if (diff.replaces?.length === 0) await review(news, state, reviewer);
      return diff;
    }),

  create: (inputs) => explained(subjectOf(inputs), () => apply(inputs)),

  update: (_id, olds, news) => explained(subjectOf(news), () => apply(news, readState(modelState, olds))),

  read: (id, properties = {}) =>
    explained(subjectOf(properties), async () => {
      const state = readState(modelState, properties);
      const { site } = glanceAt(state);
      rememberSource(state);
      const inspection = await rolloutsOf(withPinnedSource(state)).inspect(
        await findStoredObject(site, state),
        state,
      );
      const { drift, backup } = inspection;
      for (const line of drift) logFor(subjectOf(properties))(`drift: ${line}`);
      const counts = modelCountsOf(state, inspection);
      const canOnlyWait = inspection.canOnlyWait || undefined;
      return { id, props: writeState(modelState, { ...state, ...counts, drift, canOnlyWait, backup }) };
    }),

  delete: (_id, properties) =>
    explained(subjectOf(properties), async () => {
      const state = readState(modelState, properties);
      const site = siteFor(state);
      await rolloutsOf(withPinnedSource(state)).retire(
        await findStoredObject(site, state),
        state,
        logFor(subjectOf(properties)),
      );
    }),
};
