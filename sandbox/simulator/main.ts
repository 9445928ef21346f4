// Stands in for `python3` in the sandbox's pods, so that they run with the commands of real ones.
import { parseArgs } from "node:util";
import { announcer, discoverWorkers, lagging, type Scope } from "./discovery.ts";
import { startFrontend } from "./frontend.ts";
import type { Server } from "./http.ts";
import { numberFrom } from "./numbers.ts";
import { runVllm } from "./vllm-command.ts";
import { startWorker } from "./worker.ts";

const { env } = process;
const { values: flags } = parseArgs({
  strict: false,
  options: {
    module: { type: "string", short: "m" },
    model: { type: "string" },
    "served-model-name": { type: "string" },
    "enable-lora": { type: "boolean" },
    "max-lora-rank": { type: "string" },
  },
});

const loraEnabled = /^(1|true|on|yes)$/i.test(env.DYN_LORA_ENABLED ?? "");
const usesKubernetes = env.DYN_DISCOVERY_BACKEND === "kubernetes";
const scope: Scope = {
  kubernetesNamespace: env.POD_NAMESPACE ?? "default",
  dynamoNamespace: env.DYN_NAMESPACE ?? "dynamo",
};

async function runFrontend(): Promise<void> {
  const { port } = await startFrontend({
    host: "*",
    port: numberFrom(env.DYN_HTTP_PORT) ?? 8000,
    loraEnabled,
    discover: lagging(() => (usesKubernetes ? discoverWorkers(scope) : Promise.resolve([]))),
  });
  console.log(`Simulated frontend on port ${port}`);
}

async function runWorker(): Promise<void> {
  const model = flags["served-model-name"] ?? flags.model;
  if (typeof model !== "string") throw new Error("dynamo.vllm needs --model NAME");
  const { port }: Server = await startWorker({
    model,
    host: env.DYN_SYSTEM_HOST ?? "*",
    port: numberFrom(required("DYN_SYSTEM_PORT")),
    loraEnabled,
    engineLora: flags["enable-lora"] === true,
    maxLoraRank: numberFrom(flags["max-lora-rank"]),
    startupMs: numberFrom(env.SIM_STARTUP_MS),
    loadMs: numberFrom(env.SIM_LOAD_MS),
    onExit: () => process.exit(1),
    announce: (names) => announce?.(names) ?? Promise.resolve(),
  });
  console.log(`Simulated worker for ${model} on port ${port}`);
  const announce = usesKubernetes
    ? announcer(scope, {
        name: required("POD_NAME"),
        uid: required("POD_UID"),
        model,
        port,
        hasCards: env.SIM_CARDS !== "off",
      })
    : undefined;
  await announce?.([]);
}

function required(name: string): string {
  const value = env[name];
  if (value === undefined) throw new Error(`${name} is not set`);
  return value;
}

async function main(): Promise<void> {
  if (flags.module === "dynamo.frontend") return runFrontend();
  if (flags.module === "dynamo.vllm") return runWorker();
  if (flags.module === "vllm.entrypoints.openai.api_server") return runVllm(process.argv.slice(4));
  if (flags.module === "vllm.entrypoints.cli.main" && process.argv[4] === "serve")
    return runVllm(process.argv.slice(5));
  throw new Error(
    "The simulator runs `-m dynamo.frontend`, `-m dynamo.vllm --model NAME` or `vllm serve MODEL`",
  );
}

// The real worker serves on for 5 s by default, so that frontends have left it before it goes.
const graceMs = 1000 * (numberFrom(env.DYN_GRACEFUL_SHUTDOWN_GRACE_PERIOD_SECS) ?? 0);
// A container's first process gets no default action for a signal.
for (const signal of ["SIGTERM", "SIGINT"])
  process.on(signal, () => setTimeout(() => process.exit(0), graceMs));

main().catch((error: unknown) => {
  console.error(error instanceof Error ? error.message : error);
  process.exit(1);
});
