import { setTimeout as sleep } from "node:timers/promises";

/** Runs each client in a loop for as long as `work` takes, and once more. Gives, for each, how often it got which answer. */
export async function underTraffic<T>(
  clients: (() => Promise<unknown>)[],
  work: () => Promise<T>,
  pauseMs = 0,
) {
  let isDone = false;
  const heard = clients.map(async (ask) => {
    const counts = {};
    for (let isLast = false; !isLast;) {
      isLast = isDone;
      const answer = String(await ask().catch((error) => error.cause ?? error));
      counts[answer] = (counts[answer] ?? 0) + 1;
      await sleep(pauseMs);
    }
    return counts;
  });
  const result = await work().finally(() => (isDone = true));
  return { result, heard: await Promise.all(heard) };
}

/** The answers that any of the clients got. */
export const answersIn = (...heard: object[]) => [...new Set(heard.flatMap(Object.keys))].sort();
