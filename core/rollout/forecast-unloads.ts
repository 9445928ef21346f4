import type { KubeApi } from "../cluster/api.ts";
import { connectModelStore } from "../cluster/models.ts";
import { keys } from "../names.ts";
import type { ModelOutline } from "../spec/outline.ts";
import { entriesIn, isTrialName } from "./record.ts";
import { nameSome } from "./wording.ts";

/** Which pods will unload the adapters that a stack has and no longer wants, by the records. */
export async function forecastUnloads(
  api: KubeApi,
  namespace: string,
  owner: string,
  wanted: readonly ModelOutline[],
): Promise<string[]> {
  const objects = await connectModelStore(api, namespace).list();
  return objects
    .filter(({ metadata }) => metadata.annotations[keys.owner] === owner)
    .flatMap((object) => {
      const isWanted = (name: string): boolean =>
        wanted.some(
          ({ isLora, modelName, baseModelName }) =>
            isLora && modelName === name && baseModelName === object.spec.baseModelName,
        );
      return entriesIn(object)
        .filter(({ name, pods }) => !isWanted(name) && !isTrialName(name) && Object.keys(pods).length > 0)
        .map(
          ({ name, pods }) =>
            `model ${object.metadata.name}: will unload "${name}" from ${nameSome(Object.keys(pods).sort())}`,
        );
    });
}
