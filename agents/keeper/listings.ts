import type { Endpoint } from "../../core/cluster/discovery.ts";
import type { Fleet } from "../../core/cluster/fleet.ts";
import { WorkerError } from "../../core/cluster/worker-errors.ts";
import type { Listing } from "../../core/cluster/worker.ts";
import { messageOf } from "../../core/errors.ts";

/** How often a pod at rest is asked. */
export const sweepMs = 12_000;
const quickestMs = 200;
const whileWarmingMs = 500;
const afterChangeMs = 1000;
const inTroubleMs = 2000;
const hungAfterMs = 15_000;

interface Pod {
  start: string;
  firstSeenAt: number;
  isAsking: boolean;
  /** The last answer, with the moment and the time at which its question was put. */
  last?: { moment: number; at: number; answer: Listing | WorkerError };
  troubledSince?: number;
}

/** A gate that has closed shows a restart before the kubelet does, so what was heard before counts for nothing. */
const keyOf = ({ pod, start, warming }: Endpoint): string => `${pod} ${start ?? ""} ${String(warming)}`;

function pauseFor({ last, firstSeenAt }: Pod, { warming, ready }: Endpoint, isOutdated: boolean): number {
  if (!last) return 0;
  if (last.answer instanceof WorkerError) {
    if (last.answer.permanent) return sweepMs;
    // An engine that takes minutes to start needn't be asked five times a second.
    return ready ? inTroubleMs : Math.max(quickestMs, Math.min((Date.now() - firstSeenAt) / 30, inTroubleMs));
  }
  return warming ? whileWarmingMs : isOutdated ? afterChangeMs : sweepMs;
}

/** What each pod of one base model last said that it holds. One question serves all the adapters. */
export class Listings {
  readonly #fleet: Fleet;
  readonly #onNews: () => void;
  readonly #pods = new Map<string, Pod>();
  #moment = 0;
  #wantedSince = 0;

  constructor(fleet: Fleet, onNews: () => void) {
    this.#fleet = fleet;
    this.#onNews = onNews;
  }

  /** Has every pod asked again soon. Gives a moment to compare with `oldestOf`. */
  outdate(): number {
    return (this.#wantedSince = ++this.#moment);
  }

  /** The moment since which all have been asked. A pod in trouble has nothing newer to say. */
  oldestOf(endpoints: Endpoint[]): number {
    const moments = endpoints.map((endpoint) => {
      const last = this.#pods.get(keyOf(endpoint))?.last;
      const isExcused = endpoint.start === undefined || last?.answer instanceof WorkerError;
      return isExcused ? Infinity : (last?.moment ?? -Infinity);
    });
    return Math.min(...moments);
  }

  answerOf(endpoint: Endpoint): Listing | WorkerError | undefined {
    return this.#pods.get(keyOf(endpoint))?.last?.answer;
  }

  /** The fleet, with the answers as they are now in place of questions. */
  asFleet(): Fleet {
    const answers = new Map([...this.#pods].map(([key, { last }]) => [key, last?.answer]));
    return {
      ...this.#fleet,
      silent: new Map(this.#fleet.hung),
      list: (endpoint) => {
        const answer =
          answers.get(keyOf(endpoint)) ?? new WorkerError("hasn't answered yet", { unreachable: true });
        return answer instanceof WorkerError ? Promise.reject(answer) : Promise.resolve(answer);
      },
    };
  }

  /** Asks those whose time has come, and waits for none. */
  askDue(endpoints: Endpoint[], { heedsChanges = true } = {}): void {
    const keys = new Set(endpoints.map(keyOf));
    for (const [key, { start }] of this.#pods) {
      if (keys.has(key)) continue;
      this.#pods.delete(key);
      this.#fleet.hung.delete(start);
    }
    for (const endpoint of endpoints) {
      const { start } = endpoint;
      if (start === undefined) continue;
      const pod = this.#pods.get(keyOf(endpoint)) ?? { start, firstSeenAt: Date.now(), isAsking: false };
      this.#pods.set(keyOf(endpoint), pod);
      const pauseMs = pauseFor(pod, endpoint, heedsChanges && (pod.last?.moment ?? 0) < this.#wantedSince);
      if (!pod.isAsking && Date.now() >= (pod.last?.at ?? 0) + pauseMs) void this.#ask(pod, endpoint);
    }
  }

  async #ask(pod: Pod, endpoint: Endpoint): Promise<void> {
    const [moment, at, before] = [this.#moment, Date.now(), pod.last?.answer];
    pod.isAsking = true;
    const answer = await this.#fleet
      .list(endpoint)
      .catch((error: unknown) => (error instanceof WorkerError ? error : new WorkerError(messageOf(error))));
    pod.isAsking = false;
    pod.last = { moment, at, answer };

    const isTroubled = answer instanceof WorkerError && !answer.permanent && !endpoint.starting;
    pod.troubledSince = isTroubled ? (pod.troubledSince ?? at) : undefined;
    // No rollout then waits for it, and placed adapters move off it.
    if (isTroubled && Date.now() - (pod.troubledSince ?? at) >= hungAfterMs)
      this.#fleet.hung.set(pod.start, endpoint.fault?.message ?? answer.message);
    else this.#fleet.hung.delete(pod.start);
    if (!(answer instanceof WorkerError && before instanceof WorkerError)) this.#onNews();
  }
}
