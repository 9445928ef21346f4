import { sleep } from "../time.ts";

const longestAgeMs = 5000;

/**
 * Lets many callers share the calls for one key, without ever handing one an answer that was asked for before
 * it came: whoever arrives during a call gets the next one. Only `maxAgeMs` allows an older one.
 */
export class SharedCalls<T> {
  readonly #running = new Map<string, Promise<T>>();
  readonly #next = new Map<string, Promise<T>>();
  readonly #latest = new Map<string, { askedAt: number; answer: Promise<T> }>();
  readonly #pauseMs: () => number;

  /** With a pause before a call, more callers gather for it. */
  constructor(pauseMs: () => number = () => 0) {
    this.#pauseMs = pauseMs;
  }

  run(key: string, call: () => Promise<T>, maxAgeMs = 0): Promise<T> {
    const latest = this.#latest.get(key);
    const ageMs = Math.max(0, Date.now() - (latest?.askedAt ?? -Infinity));
    if (latest && ageMs < maxAgeMs) return latest.answer;
    const next = this.#next.get(key);
    if (next) return next;
    const [running, pauseMs] = [this.#running.get(key), this.#pauseMs()];
    if (!running && pauseMs <= 0) return this.#start(key, call);
    const queued = Promise.allSettled([running, pauseMs > 0 && sleep(pauseMs)]).then(() => {
      this.#next.delete(key);
      return this.#start(key, call);
    });
    this.#next.set(key, queued);
    return queued;
  }

  #start(key: string, call: () => Promise<T>): Promise<T> {
    const running = call()
      .catch((error: unknown) => {
        // Its cause may have passed by the time that the next caller comes.
        this.#latest.delete(key);
        throw error;
      })
      .finally(() => this.#running.delete(key));
    const now = Date.now();
    this.#running.set(key, running);
    // The oldest come first. A keeper runs for months, and its keys are pods.
    this.#latest.delete(key);
    for (const [other, { askedAt }] of this.#latest) {
      if (now - askedAt < longestAgeMs) break;
      this.#latest.delete(other);
    }
    this.#latest.set(key, { askedAt: now, answer: running });
    return running;
  }
}
