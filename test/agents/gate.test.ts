import { once } from "node:events";
import { createServer } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import { afterEach, expect, it, vi } from "vitest";
import { startGate } from "../../agents/gate/gate.ts";

const patienceMs = 60_000;
let stop;

/** The gate's own clock stands still until a test moves it. */
async function gateAndEngine() {
  vi.useFakeTimers({ toFake: ["performance"] });
  const engine = { status: 503, asked: 0 };
  const server = createServer((_, response) => {
    engine.asked++;
    response.writeHead(engine.status).end();
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const stopping = new AbortController();
  const at = { host: "127.0.0.1", port: server.address().port };
  const gate = await startGate({ port: 0, engine: at, patienceMs, signal: stopping.signal });
  stop = () => [stopping.abort(), server.close()];
  const call = async (method, path) =>
    (await fetch(`http://127.0.0.1:${gate.address().port}${path}`, { method })).status;
  const ready = () => call("GET", "/ready");
  return {
    engine,
    server,
    at,
    ready,
    soon: () => expect.poll(ready, { timeout: 30_000 }),
    tell: (word) => call("POST", `/${word}`),
  };
}

afterEach(() => {
  stop();
  vi.useRealTimers();
});

it("opens when the keeper says so, and closes only when the engine's process has gone", async () => {
  const { server, at, ready, soon, tell } = await gateAndEngine();
  expect(await ready()).toBe(503);
  await tell("open");
  await sleep(600);
  expect(await ready(), "an engine that is merely unhealthy").toBe(200);
  server.close();
  await soon().toBe(503);
  await once(server.listen(at.port, at.host), "listening");
  await sleep(600);
  expect(await ready()).toBe(503);
});

it("opens by itself a minute after the engine is healthy, or after the keeper's last word", async () => {
  const { engine, ready, soon, tell } = await gateAndEngine();
  async function after(ms: number) {
    vi.advanceTimersByTime(ms);
    await sleep(600);
    return ready();
  }
  await expect.poll(() => engine.asked, { timeout: 30_000 }).toBe(1);
  expect(await after(10 * patienceMs), "still loading its model").toBe(503);
  await tell("hold");
  expect(await after(patienceMs - 1)).toBe(503);
  await tell("hold");
  expect(await after(patienceMs - 1)).toBe(503);
  vi.advanceTimersByTime(1);
  await soon().toBe(200);
});

it("sends an engine that is still starting nothing but its question about health", async () => {
  const { engine, server } = await gateAndEngine();
  await expect.poll(() => engine.asked, { timeout: 30_000 }).toBe(1);
  const connected = vi.fn();
  server.on("connection", connected);
  await sleep(1000);
  expect(connected).not.toHaveBeenCalled();
});

it("needs no keeper at all", async () => {
  const { engine, ready } = await gateAndEngine();
  engine.status = 200;
  const tenSecondsOn = () => vi.advanceTimersByTime(10_000) && ready();
  await expect.poll(tenSecondsOn, { timeout: 30_000, interval: 100 }).toBe(200);
});
