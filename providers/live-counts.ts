import { surveyServer } from "../core/docker/readiness.ts";
import { siteOnDocker } from "../core/docker/site.ts";
import { unlessUserError } from "../core/errors.ts";
import { surveyGraph, type WantedGraph } from "../core/rollout/graph-readiness.ts";
import { inspect } from "../core/rollout/inspect.ts";
import { findOwnObject } from "../core/rollout/model.ts";
import { entryOf, isProven, recordOf } from "../core/rollout/record.ts";
import { apiFor, glanceAt } from "./clusters.ts";
import {
  graphCountsOf,
  modelCountsOf,
  serverCountsOf,
  withPinnedSource,
  type GraphCounts,
  type ModelCounts,
} from "./counts.ts";
import { containersAt, sidecarsOf } from "./daemons.ts";
import { commitOf } from "./model-review.ts";
import { rolloutsOf } from "./rollouts.ts";
import type { DockerModelInputs, DockerServerInputs, GraphInputs, ModelInputs } from "./stored.ts";

/** Counts without the resource's state. Undefined when the cluster can't be asked. */
export async function countModel(
  inputs: Omit<ModelInputs, "objectUid" | "workers">,
): Promise<ModelCounts | undefined> {
  const { glance, site } = glanceAt(inputs);
  // The provider may have changed the pods since the last count.
  glance.forget();
  return findOwnObject(site.store, inputs)
    .then(async (object) => {
      const { proven } = entryOf(recordOf(object), inputs.modelName) ?? {};
      // Only the provider's check resolves a revision, so this goes by the one that has served.
      const hasServed = inputs.source && isProven(proven, inputs.source);
      const model = {
        ...inputs,
        commit: hasServed && !recordOf(object).failedGeneration ? proven.commit : undefined,
      };
      return modelCountsOf(model, await rolloutsOf(withPinnedSource(model)).inspect(object, { backup: [] }));
    })
    .catch(unlessUserError);
}

export function countGraph(
  inputs: WantedGraph & Pick<GraphInputs, "connection">,
): Promise<GraphCounts | undefined> {
  return surveyGraph(apiFor(inputs.connection), inputs).then(graphCountsOf, unlessUserError);
}

export async function countDockerModel(
  inputs: Omit<DockerModelInputs, "containerIds">,
): Promise<ModelCounts | undefined> {
  const memory = { backup: [] };
  const model = { ...inputs, commit: await commitOf(inputs) };
  const wanted = withPinnedSource(model);
  const inspection = await siteOnDocker(sidecarsOf(wanted), wanted, memory)
    .then((site) => inspect(site, wanted, site.object, memory))
    .catch(unlessUserError);
  return inspection && modelCountsOf(model, inspection);
}

export function countDockerServer(
  inputs: Omit<DockerServerInputs, "containerIds">,
): Promise<GraphCounts | undefined> {
  return surveyServer(containersAt(inputs.host), inputs).then(serverCountsOf, unlessUserError);
}
