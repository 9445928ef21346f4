import { once, setMaxListeners } from "node:events";
import { mkdir } from "node:fs/promises";
import { createServer, type Server } from "node:http";
import type { AddressInfo } from "node:net";
import { healthPaths, nimAdapterFolder, type SidecarSettings } from "../../core/spec/agent.ts";
import { log } from "../log.ts";
import { Adapters } from "./adapters.ts";
import type { Driver } from "./drivers/driver.ts";
import { nimDriver } from "./drivers/nim.ts";
import { sglangDriver } from "./drivers/sglang.ts";
import { vllmDriver } from "./drivers/vllm.ts";
import { Engine } from "./engine.ts";
import { fetchAdapter } from "./fetch-adapter.ts";
import type { Handler } from "./http.ts";
import { inferencePortHandler } from "./inference-port.ts";
import { loadPortHandler } from "./load-port.ts";
import type { Timing } from "./parts.ts";
import { Store } from "./store.ts";
import { Watch } from "./watch.ts";

const usualTiming: Timing = { pollMs: 2000, settleMs: 30_000, scanMs: 4 * 60_000 };

/** Longer than load balancers keep an idle connection, so that they are the ones to close it. */
const keepAliveTimeout = 620_000;

export interface SidecarOptions {
  env: NodeJS.ProcessEnv;
  apiKey?: string;
  timing?: Timing;
}

export interface Sidecar {
  inferencePort: number;
  loadPort: number;
  /** Lets the requests that have begun run to their end. */
  stop(): Promise<void>;
}

async function driverFor(settings: SidecarSettings, engine: Engine, { scanMs }: Timing): Promise<Driver> {
  if (settings.engine === "vllm") return vllmDriver(engine);
  if (settings.engine === "sglang") return sglangDriver(engine);
  const watched = nimAdapterFolder(settings.scratchVolume);
  await mkdir(watched, { recursive: true });
  return nimDriver(engine, { watched, scanMs, onSglang: settings.nimBackend === "sglang" });
}

async function listen(handle: Handler, port: number, host: string | undefined): Promise<Server> {
  const server = createServer({ keepAliveTimeout }, (request, response) => {
    handle(request, response).catch(() => response.destroy());
  });
  await once(server.listen({ port, host }), "listening");
  return server;
}

async function close(server: Server): Promise<void> {
  const closingIdle = setInterval(() => server.closeIdleConnections(), 50);
  await new Promise((resolve) => server.close(resolve));
  clearInterval(closingIdle);
}

export async function startSidecar(settings: SidecarSettings, options: SidecarOptions): Promise<Sidecar> {
  const { env, apiKey, timing = usualTiming } = options;
  const { host, enginePort, allowedSources } = settings;
  const stopping = new AbortController();
  setMaxListeners(0, stopping.signal);
  const engine = new Engine(enginePort, apiKey, stopping.signal);
  const driver = await driverFor(settings, engine, timing);
  const parts = { engine, driver, timing, store: new Store(settings.scratchVolume) };
  const adapters = new Adapters(parts, (uri, folder, signal) =>
    fetchAdapter(uri, folder, settings, { env, signal }),
  );
  await adapters.open();
  const watch = new Watch(parts, adapters);
  void watch.run();

  const { healthPath = healthPaths[settings.engine] } = settings;
  const isServing = async (): Promise<boolean> => {
    const [isHealthy, view] = await Promise.all([
      engine.isHealthy(healthPath),
      watch.look().catch(() => undefined),
    ]);
    return isHealthy && view?.restoring !== true;
  };
  const shared = { adapters, watch, apiKey };
  const { qualifiesNames } = driver;
  const inference = await listen(
    inferencePortHandler({ ...shared, enginePort, healthPath, qualifiesNames }),
    settings.inferencePort,
    host,
  );
  const load = await listen(
    loadPortHandler({ ...shared, allowedSources, isServing }),
    settings.loadPort,
    host,
  );
  const inferencePort = (inference.address() as AddressInfo).port;
  const loadPort = (load.address() as AddressInfo).port;
  log(`In front of ${settings.engine}: inference on port ${inferencePort}, adapters on port ${loadPort}.`);
  return {
    inferencePort,
    loadPort,
    async stop() {
      stopping.abort(new Error("The sidecar is stopping."));
      await Promise.all([close(inference), close(load)]);
    },
  };
}
