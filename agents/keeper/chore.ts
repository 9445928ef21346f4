const afterFailureMs = 2000;
/** Work that is slow, on a large fleet or a busy API server, rests for this many times as long as it took. */
const restFactor = 4;
const longestRestMs = 1000;

/** Work that any number of events may call for. It runs one at a time, with a pause between, and again if it fails. */
export class Chore {
  readonly #pauseMs: number;
  readonly #work: () => Promise<void>;
  readonly #onError: (error: unknown) => void;
  #isAsked = false;
  #freeAt = 0;

  constructor(pauseMs: number, work: () => Promise<void>, onError: (error: unknown) => void) {
    this.#pauseMs = pauseMs;
    this.#work = work;
    this.#onError = onError;
  }

  get isIdle(): boolean {
    return !this.#isAsked && this.#freeAt !== Infinity;
  }

  ask(): void {
    this.#isAsked = true;
  }

  tick(): void {
    if (this.#isAsked && Date.now() >= this.#freeAt) void this.#run();
  }

  async #run(): Promise<void> {
    [this.#isAsked, this.#freeAt] = [false, Infinity];
    try {
      const begunAt = Date.now();
      await this.#work();
      const restMs = Math.min((Date.now() - begunAt) * restFactor, longestRestMs);
      this.#freeAt = Date.now() + Math.max(this.#pauseMs, restMs);
    } catch (error) {
      this.#onError(error);
      [this.#isAsked, this.#freeAt] = [true, Date.now() + Math.max(this.#pauseMs, afterFailureMs)];
    }
  }
}
