import { deleteUnusedModelService, findHashCollision } from "../core/cluster/model-service.ts";
import { UserError } from "../core/errors.ts";
import { modelServiceName } from "../core/names.ts";
import { apiFor } from "./clusters.ts";
import { explained, hasUnknowns, readState, writeState, type Properties, type Provider } from "./host.ts";
import { serviceUseInputs, serviceUseState, stateFormat } from "./stored.ts";

const subjectOf = ({ baseModelName }: Properties): string => `Service of ${String(baseModelName)}`;

function collisionOf(properties: Properties): Promise<string | undefined> {
  const { connection, namespace, baseModelName } = serviceUseInputs.parse(properties);
  return findHashCollision(apiFor(connection), namespace, baseModelName);
}

function apply(properties: Properties): Promise<{ id: string; outs: Properties }> {
  return explained(subjectOf(properties), async () => {
    const collision = await collisionOf(properties);
    if (collision) throw new UserError(collision);
    const inputs = serviceUseInputs.parse(properties);
    const server = await apiFor(inputs.connection).server();
    return {
      id: `${inputs.namespace}/${modelServiceName(inputs.baseModelName)}`,
      outs: writeState(serviceUseState, { ...inputs, format: stateFormat, server }),
    };
  });
}

/** One graph's or server's use of a base model's headless Service, which Pulumi retains. The last one to go deletes it. */
export const modelServiceUse: Provider = {
  async check(olds, news) {
    const isWorthAsking = olds.baseModelName !== news.baseModelName && !hasUnknowns(news);
    // The cluster may not exist yet, and create asks again.
    const reason = isWorthAsking ? await collisionOf(news).catch(() => undefined) : undefined;
    return { inputs: news, failures: reason ? [{ property: "", reason }] : [] };
  },

  diff: (_id, olds, news) =>
    Promise.resolve(olds.namespace === news.namespace ? {} : { changes: true, replaces: ["namespace"] }),

  create: apply,

  update: (_id, _olds, news) => apply(news),

  delete: (_id, properties) =>
    explained(subjectOf(properties), async () => {
      const { connection, namespace, baseModelName, server } = readState(serviceUseState, properties);
      const api = apiFor(connection);
      // In any other cluster, a Service of that name is not ours.
      if ((await api.server()) === server) await deleteUnusedModelService(api, namespace, baseModelName);
    }),
};
