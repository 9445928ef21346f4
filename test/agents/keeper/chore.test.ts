import { afterEach, beforeEach, expect, it, vi } from "vitest";
import { Chore } from "../../../agents/keeper/chore.ts";
import { sleep } from "../../../core/time.ts";

beforeEach(() => void vi.useFakeTimers({ now: 0 }));
afterEach(() => vi.useRealTimers());

/** When the first three runs of a chore begin. Its clock ticks every 10 ms. */
async function beginnings({ pauseMs = 100, takesMs = 0, fails = false, keepsBeingAsked = true }) {
  const [begun, errors] = [[], []];
  async function work() {
    begun.push(Date.now());
    if (takesMs > 0) await sleep(takesMs);
    if (fails) throw new Error("refused");
  }
  const chore = new Chore(pauseMs, work, (error) => errors.push(error.message));
  chore.ask();
  while (begun.length < 3 && Date.now() < 20_000) {
    if (keepsBeingAsked) chore.ask();
    chore.tick();
    await vi.advanceTimersByTimeAsync(10);
  }
  return { begun, errors, isIdle: chore.isIdle };
}

it.each([
  ["quick work rests for its pause", { takesMs: 10 }, [0, 110, 220]],
  ["slow work rests four times as long as it took", { takesMs: 50 }, [0, 250, 500]],
  ["very slow work rests a second, and never runs twice at once", { takesMs: 3000 }, [0, 4000, 8000]],
  ["a pause that is longer than that holds", { takesMs: 500, pauseMs: 5000 }, [0, 5500, 11_000]],
])("%s", async (_, settings, begun) => {
  expect(await beginnings(settings)).toMatchObject({ begun, errors: [] });
});

it("work that is asked for once runs once", async () => {
  expect(await beginnings({ keepsBeingAsked: false })).toEqual({ begun: [0], errors: [], isIdle: true });
});

it("work that fails is reported, and runs again unasked", async () => {
  expect(await beginnings({ fails: true, keepsBeingAsked: false })).toEqual({
    begun: [0, 2000, 4000],
    errors: Array(3).fill("refused"),
    isIdle: false,
  });
});
