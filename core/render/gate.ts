import { UserError } from "../errors.ts";
import { gateName, gatePort } from "../names.ts";
import { defaultAgentImage } from "../spec/agent.ts";
import { gateEnv, gatePaths } from "../spec/gate.ts";
import { fromField } from "../spec/pod.ts";
import type { Blueprint } from "./blueprint.ts";
import { bundleConfigMap, bundleRunner } from "./bundled.ts";

const configMapName = (graphOrServer: string): string => `${graphOrServer}-gate`;

export function gateConfigMap(graphOrServer: string, labels: Record<string, string>): Blueprint {
  return bundleConfigMap({ name: configMapName(graphOrServer), labels }, "gate");
}

/** What keeps a pod unready until it has its adapters. It bears no digest of its code, so an upgrade restarts no pod. */
export function renderGate(
  graphOrServer: string,
  usersContainers: { name: string }[],
  image = defaultAgentImage,
): { container: object; volume: object } {
  if (usersContainers.some(({ name }) => name === gateName)) {
    throw new UserError(
      `${graphOrServer}: the container name "${gateName}" is taken, by the keeper's gate. Choose another.`,
    );
  }
  const { container, volume } = bundleRunner("gate", configMapName(graphOrServer), [
    "--max-semi-space-size=1",
  ]);
  const httpGet = { path: gatePaths.ready, port: gatePort };
  return {
    container: {
      name: gateName,
      image,
      ...container,
      env: [fromField(gateEnv.podIp, "status.podIP")],
      // A quota may demand a limit. One on the CPU would slow its answers, and with them drop the pod from traffic.
      resources: { requests: { cpu: "10m", memory: "64Mi" }, limits: { memory: "128Mi" } },
      readinessProbe: { httpGet, periodSeconds: 1, timeoutSeconds: 5, failureThreshold: 2 },
    },
    volume,
  };
}
