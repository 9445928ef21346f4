import { once } from "node:events";
import { createServer, get, type Server } from "node:http";
import { connect } from "node:net";
import { gatePaths } from "../../core/spec/gate.ts";
import { sleep } from "../../core/time.ts";
import { log } from "../log.ts";

// It imports no library, since one runs in every worker's pod.

const lookEveryMs = 250;
const askHealthEveryMs = 2000;
const answerTimeoutMs = 4000;
/** A server that is shutting down may wait for its connections. */
const longestHoldMs = 4000;

export interface GateOptions {
  port: number;
  engine: { host: string; port: number };
  patienceMs: number;
  signal: AbortSignal;
}

/**
 * Only a refusal shows that the process has ended. One that is slow still holds its adapters.
 * It first waits a while on the connection, which costs nothing, and ends with the process.
 */
async function isGone(engine: GateOptions["engine"]): Promise<boolean> {
  const socket = connect(engine);
  try {
    await once(socket, "connect", { signal: AbortSignal.timeout(answerTimeoutMs) });
    await once(socket.resume(), "close", { signal: AbortSignal.timeout(longestHoldMs) });
    return false;
  } catch (error) {
    return (error as NodeJS.ErrnoException).code === "ECONNREFUSED";
  } finally {
    socket.destroy();
  }
}

function isHealthy(engine: GateOptions["engine"]): Promise<boolean> {
  return new Promise((resolve) => {
    const options = {
      ...engine,
      path: "/health",
      agent: false,
      signal: AbortSignal.timeout(answerTimeoutMs),
    };
    get(options, (answer) => resolve(answer.resume().statusCode === 200)).on("error", () => resolve(false));
  });
}

/** Keeps its pod unready from each start of the engine until a keeper opens it, or none has spoken for too long. */
export async function startGate({ port, engine, patienceMs, signal }: GateOptions): Promise<Server> {
  let isOpen = false;
  /** Since when the engine has been healthy with no word from a keeper. */
  let waitingSince: number | undefined;

  function open(why: string): void {
    if (!isOpen) log(`Open: ${why}.`);
    isOpen = true;
  }

  function close(): void {
    if (isOpen) log("Closed: the engine has stopped.");
    [isOpen, waitingSince] = [false, undefined];
  }

  function isReady(): boolean {
    if (performance.now() - (waitingSince ?? Infinity) >= patienceMs)
      open("no keeper has come, so the pod may lack adapters");
    return isOpen;
  }

  async function watch(): Promise<void> {
    let askAt = 0;
    while (!signal.aborted) {
      if (isOpen || waitingSince !== undefined) {
        if (await isGone(engine)) close();
      } else if (performance.now() >= askAt) {
        askAt = performance.now() + askHealthEveryMs;
        if (await isHealthy(engine)) waitingSince = performance.now();
      }
      await sleep(lookEveryMs, signal);
    }
  }

  const server = createServer(({ method, url }, response) => {
    const route = `${method ?? ""} ${url ?? ""}`;
    if (route === `GET ${gatePaths.ready}`) response.statusCode = isReady() ? 200 : 503;
    else if (route === `POST ${gatePaths.open}`) open("the keeper says so");
    else if (route === `POST ${gatePaths.hold}`) waitingSince = performance.now();
    else response.statusCode = 404;
    response.end();
  });
  await once(server.listen({ port, signal }), "listening");
  void watch();
  return server;
}
