import type { Discovery, Endpoint } from "../cluster/discovery.ts";
import { fleetOf, type Fleet, type Mark } from "../cluster/fleet.ts";
import { directRoute, type Route, type Target } from "../cluster/reach.ts";
import { SharedCalls } from "../cluster/shared-calls.ts";
import { digest, lorasPath } from "../names.ts";
import { Placer } from "../rollout/placement/placer.ts";
import { agentEnv, agentPorts, apiKeyHeader, listExtrasSchema } from "../spec/agent.ts";
import { envOf } from "./api.ts";
import { publishedOrigin, type Containers } from "./containers.ts";
import { dockerLabels } from "./names.ts";
import { observeReplica, type Replica, type ReplicaRef } from "./replicas.ts";

/** One model's view of the replicas. Their sidecars keep the records, as an `owner` for each adapter. */
export interface DockerFleet extends Fleet {
  /** From a replica's last list: the adapters that are this model's, or are to become so. */
  marksOn(endpoint: Endpoint): Map<string, Mark>;
}

export interface Claimant {
  /** The project and stack. */
  owner: string;
  /** The model's key in it. */
  name: string;
  /** The adapter's name, which it takes over from any other model of its stack. Undefined once it is deleted. */
  wants: string | undefined;
}

function endpointOf({ name, sidecar, engine, isReady, fault }: Replica): Endpoint {
  const { container, network, isUp } = sidecar ?? engine;
  const address = sidecar ? publishedOrigin(network, agentPorts.load) : "";
  const isCallable = container !== undefined && isUp && address !== undefined;
  return {
    pod: name,
    address: address ?? "",
    ready: isReady,
    start: isCallable ? digest(`${container.Id} ${container.State.StartedAt}`, 8) : undefined,
    starting: !isReady && !fault?.certain,
    outdated: false,
    role: "decode",
    fault,
    routed: isReady,
    server: {
      hasSidecar: sidecar !== undefined,
      inference: publishedOrigin(network, agentPorts.inference) ?? "",
    },
  };
}

/** The replicas that serve one base model, as all the models of one run share them. */
export class Sidecars {
  readonly placer = new Placer();
  readonly #containers: Containers;
  readonly #replicas: ReplicaRef[];
  readonly #route = directRoute();
  readonly #discoveries = new SharedCalls<Discovery>();
  /** Each replica's key is read from its container, so no model needs to store it. */
  readonly #keys = new Map<string, string | undefined>();
  readonly #troubles = { silent: new Map<string, string>(), hung: new Map<string, string>() };

  constructor(containers: Containers, replicas: ReplicaRef[]) {
    this.#containers = containers;
    this.#replicas = replicas;
  }

  fleetFor({ owner, name, wants }: Claimant): DockerFleet {
    const signature = `${owner} ${name}`;
    const marks = new Map<string, Map<string, Mark>>();

    const note = ({ pod, start = "" }: Target & { start?: string }, list: unknown): void => {
      const { owners, versions } = listExtrasSchema.safeParse(list).data ?? {};
      if (!owners || !versions) return;
      const own = Object.entries(owners).flatMap(([adapter, signer]): [string, Mark][] => {
        if (signer === signature) return [[adapter, { start, version: versions[adapter] }]];
        // With no version it is loaded again. From the same source, that only signs it anew.
        return adapter === wants && signer.startsWith(`${owner} `) ? [[adapter, { start }]] : [];
      });
      marks.set(pod, new Map(own));
    };
    const route: Route = async (endpoint, request) => {
      const key = this.#keys.get(endpoint.pod);
      const isLoad = request.method === "POST" && request.path === lorasPath;
      const answer = await this.#route(endpoint, {
        ...request,
        headers: key ? { [apiKeyHeader]: key } : undefined,
        body: isLoad ? { ...(request.body as object), owner: signature } : request.body,
      });
      note(endpoint, answer.json);
      return answer;
    };
    const marksOn = ({ pod }: Endpoint): Map<string, Mark> => marks.get(pod) ?? new Map<string, Mark>();
    return {
      ...fleetOf(route, {
        discover: (base) => this.#discoveries.run(base, () => this.#discover(base)),
        frontends: () => Promise.resolve([]),
      }),
      ...this.#troubles,
      marksOn,
    };
  }

  async #discover(baseModelName: string): Promise<Discovery> {
    const observed = await Promise.all(this.#replicas.map((ref) => observeReplica(this.#containers, ref)));
    // A deleted model's replicas may by now serve another base.
    const replicas = observed.filter(
      ({ engine }) =>
        (engine.container?.Config.Labels[dockerLabels.baseModel] ?? baseModelName) === baseModelName,
    );
    for (const { name, sidecar } of replicas)
      this.#keys.set(name, sidecar?.container && envOf(sidecar.container).get(agentEnv.apiKey));
    return {
      endpoints: replicas.map(endpointOf),
      services: [],
      expected: { decode: replicas.length },
      complete: true,
      stuck: [],
      podNames: new Set(replicas.map(({ name }) => name)),
    };
  }
}
