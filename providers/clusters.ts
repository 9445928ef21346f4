import { apiPath, unlessRefused, type KubeApi } from "../core/cluster/api.ts";
import { connectCluster, type Cluster } from "../core/cluster/cluster.ts";
import { connectApi } from "../core/cluster/connect.ts";
import type { Connection } from "../core/cluster/connection.ts";
import { Glance } from "../core/cluster/glance.ts";
import { connectLeases } from "../core/cluster/leases.ts";
import { podSchema } from "../core/cluster/objects.ts";
import { isLive } from "../core/cluster/pods.ts";
import { wayFor, type Way } from "../core/cluster/ways/way.ts";
import { unlessUserError, UserError } from "../core/errors.ts";
import { baseModelSelector } from "../core/names.ts";
import { limitsOfPod, type WorkerLimits } from "../core/preflight/limits.ts";
import { siteOf, type Site } from "../core/rollout/model.ts";
import { isKept } from "../core/rollout/through-keeper.ts";
import type { Reach } from "../core/spec/fields.ts";
import { logFor, shared } from "./host.ts";

// One process serves all the resources of a run. They share logins, connections and what is known of pods.
const apis = new Map<string, KubeApi>();
const limits = new Map<string, Promise<WorkerLimits[]>>();
const ways = new Map<string, Way>();
const clusters = new Map<string, Cluster>();
const sites = new Map<string, Site>();
const glances = new Map<string, { glance: Glance; site: Site }>();

export function apiFor(connection: Connection): KubeApi {
  return shared(apis, connection, () => connectApi(connection));
}

export interface Whereabouts {
  connection: Connection;
  namespace: string;
  reach: Reach;
}

const keyOf = ({ connection, namespace, reach }: Whereabouts): unknown => [connection, namespace, reach];

export function wayTo(place: Whereabouts): Way {
  const [api, { namespace, reach }] = [apiFor(place.connection), place];
  return shared(ways, keyOf(place), () =>
    wayFor(reach, api, namespace, {
      hasKeeper: async () =>
        (await isKept({ leases: connectLeases(api, namespace) }).catch(unlessRefused)) ?? false,
      onChoice: (choice) => logFor(`namespace ${namespace}`)(`reach auto took ${choice}`),
    }),
  );
}

export function clusterFor(place: Whereabouts): Cluster {
  return shared(clusters, keyOf(place), () =>
    connectCluster(apiFor(place.connection), place.namespace, wayTo(place).route),
  );
}

export function siteFor(place: Whereabouts): Site {
  return shared(sites, keyOf(place), () => siteOf(clusterFor(place)));
}

/** The namespace for those that only look. */
export function glanceAt(place: Whereabouts): { glance: Glance; site: Site } {
  return shared(glances, keyOf(place), () => {
    const glance = new Glance(clusterFor(place));
    return { glance, site: siteOf(glance.cluster) };
  });
}

/** What the running workers of a base model can take. None where the cluster can't be asked. */
export function liveLimitsFor({
  connection,
  namespace,
  baseModelName,
}: {
  connection: Connection;
  namespace: string;
  baseModelName: string;
}): Promise<WorkerLimits[]> {
  return shared(limits, [connection, namespace, baseModelName], () =>
    apiFor(connection)
      .list(apiPath("pods", namespace), podSchema, baseModelSelector(baseModelName))
      .catch(unlessUserError)
      .then((pods = []) => pods.filter(isLive).map(limitsOfPod)),
  );
}

/** Something that seems gone may only be in another cluster: the ambient kubeconfig can change between runs. */
export async function assertSameCluster({
  connection,
  server,
}: {
  connection: Connection;
  server: string;
}): Promise<void> {
  const current = await apiFor(connection).server();
  if (current === server) return;
  throw new UserError(
    `It was deployed to ${server}, but the kubeconfig now points at ${current}, where it isn't. ` +
      "Switch back, and set kubernetes:context to pin the stack to its cluster. " +
      'If that cluster is gone for good, forget its resources with "pulumi state delete".',
  );
}
