import { ApiError } from "../cluster/api.ts";
import type { Discovery } from "../cluster/discovery.ts";
import { recentMs, type Fleet, type Mark } from "../cluster/fleet.ts";
import { sleep } from "../time.ts";
import { covers } from "./marks.ts";
import { outlookOf } from "./outlook.ts";
import {
  holdingOf,
  intentFor,
  plan,
  type Goal,
  type Placement,
  type PodView,
  type RolePlan,
} from "./plan.ts";
import { PodTracker } from "./pod-tracker.ts";
import { markOf, type Entry } from "./record.ts";
import { muteWords, surveyOf, type Survey } from "./survey.ts";
import type { Vigil } from "./vigil.ts";

const rediscoverMs = 1000;
const tickMs = 250;
/** Otherwise each abort makes an error, with its stack, which for 2,000 loads takes half a second. */
const noReason = "";
/** Once may be chance. */
const mostDeaths = 2;
/** How long pods in trouble are waited for, once enough others are ready. */
export const stragglerGraceMs = 10_000;

export interface Task {
  baseModelName: string;
  goal: Goal;
  /** The source that `goal.version` stands for. */
  uri?: string;
  marks: Entry["pods"];
  deadline: number;
  /** Time that doesn't count against the deadline. */
  waitedMs?(): number;
  /** Ends at the first load that fails for good, so that the caller can roll back. */
  stopOnRefusal?: boolean;
  /** Ends once a pod keeps failing, since other swaps are waiting for the budget. */
  giveUpEarly?: boolean;
  /** For a name that has never served. It can begin from what other models have just found out. */
  isFirstLoad?: boolean;
  /** Leaves all other pods out. */
  only?: string[];
  /** Chooses the pods for a goal with `replicas`. It is asked before every plan. */
  place?(views: PodView[], discovery: Discovery): Promise<Placement>;
  /** Ends the work as soon as a pod that it watches has died or hangs. It watches each that is sent a step. */
  vigil?: Vigil;
  /** Must have stored the marks when it resolves: they are what a later run knows after a crash. */
  saveMarks(marks: Entry["pods"]): Promise<void>;
  onProgress?(survey: Survey): void;
  /** Is told, while the work goes on, of the pods that should hold the adapter and do. */
  onHolders?(holders: PodView[]): Promise<void>;
  /** Throws when the work must stop at once. */
  assertMayContinue?(): void;
}

export interface Outcome {
  survey: Survey;
  views: PodView[];
  marks: Entry["pods"];
  placement: Placement | undefined;
  timedOut: boolean;
  /** What can go on only once requests go elsewhere. Empty when the work has ended for another reason. */
  toDrain: PodView[];
  toLeave: PodView[];
  /** The pods that the vigil has seen die or hang. */
  casualties: Survey["findings"];
  /** The loads and unloads that failed for good. */
  refusals: Survey["findings"];
  /** Whether a worker may have the source in its cache now. */
  downloaded: boolean;
}

/** Observes, plans and applies until the goal is met or can't be. Each pod goes at its own pace. */
export function converge(fleet: Fleet, task: Task): Promise<Outcome> {
  return new Convergence(fleet, task).run();
}

function narrowedTo(pods: string[], discovery: Discovery): Discovery {
  const endpoints = discovery.endpoints.filter(({ pod }) => pods.includes(pod));
  const roles = [...Map.groupBy(endpoints, ({ role }) => role)];
  return {
    ...discovery,
    // One that is about to be replaced is seen through like any other.
    endpoints: endpoints.map((endpoint) => ({ ...endpoint, outdated: false })),
    expected:
      roles.length > 0
        ? Object.fromEntries(roles.map(([role, { length }]) => [role, length]))
        : { decode: 0 },
    complete: true,
    stuck: [],
  };
}

class Convergence {
  readonly #fleet: Fleet;
  readonly #task: Task;
  readonly #stop = new AbortController();
  /** Marks of pods that have no endpoint at the moment. */
  readonly #dormant: Map<string, Mark>;
  #trackers = new Map<string, PodTracker>();
  readonly #deaths = new Map<string, number>();
  #goal: Goal;
  #saved: Entry["pods"];
  #wake = new AbortController();
  #crash: { error: unknown } | undefined;

  constructor(fleet: Fleet, task: Task) {
    this.#fleet = fleet;
    this.#task = task;
    this.#goal = task.goal;
    this.#saved = task.marks;
    this.#dormant = new Map(Object.entries(task.marks));
  }

  async run(): Promise<Outcome> {
    const { deadline, vigil } = this.#task;
    let discovery = await this.#discover(this.#maxAgeMs());
    let discoveredAt = Date.now();
    let reportedAt = 0;
    let stragglingSince: number | undefined;
    try {
      for (;;) {
        if (Date.now() - discoveredAt >= rediscoverMs) {
          discovery = await this.#rediscover(discovery);
          discoveredAt = Date.now();
        }
        await this.#observe();
        if (this.#crash) throw this.#crash.error;
        this.#task.assertMayContinue?.();

        this.#wake = new AbortController();
        const casualties = vigil?.casualties(discovery, this.#views()) ?? [];
        const isRefused = this.#isRefused();
        if (this.#task.place && casualties.length === 0 && !isRefused)
          this.#goal = { ...this.#goal, placement: await this.#task.place(this.#views(), discovery) };
        const goal = this.#goal;
        const next = plan(goal, this.#views(), discovery);
        if (casualties.length > 0 || isRefused) return this.#finish(next, { casualties });

        const planned = outlookOf(goal, next);
        const outlook = planned === "traffic" && vigil?.isInDoubt(this.#views()) ? "working" : planned;
        if (outlook === "traffic") {
          const [toDrain, toLeave] = [
            next.flatMap((role) => role.toDrain),
            next.flatMap((role) => role.toLeave),
          ];
          return this.#finish(next, { toDrain, toLeave });
        }
        const now = Date.now();
        if (outlook === "stragglers") stragglingSince ??= now;
        const isGraceOver = outlook === "stragglers" && now - (stragglingSince ?? now) >= stragglerGraceMs;
        if (outlook === "over" || isGraceOver) return this.#finish(next);
        if (now >= deadline + (this.#task.waitedMs?.() ?? 0)) return this.#finish(next, { timedOut: true });

        if (now - reportedAt >= rediscoverMs) {
          reportedAt = now;
          this.#task.onProgress?.(surveyOf(goal, next));
        }
        await this.#apply(next);
        const targets = next.flatMap((role) => role.targets);
        await this.#task.onHolders?.(targets.filter((view) => holdingOf(view, goal) === "wanted"));
        await sleep(tickMs, this.#wake.signal);
      }
    } finally {
      this.#stop.abort();
    }
  }

  #maxAgeMs(): number | undefined {
    return this.#task.isFirstLoad ? recentMs : undefined;
  }

  #views(): PodTracker[] {
    return [...this.#trackers.values()];
  }

  #refusals(): Survey["findings"] {
    return this.#views().flatMap(({ endpoint, touched, problem }) =>
      touched && problem?.kind === "permanent" ? [{ subject: endpoint.pod, message: problem.message }] : [],
    );
  }

  #isRefused(): boolean {
    const { stopOnRefusal, giveUpEarly } = this.#task;
    if (stopOnRefusal && this.#refusals().length > 0) return true;
    const views = this.#views();
    const isAtRest = views.every(({ busy, listed, isMute }) => !busy && (listed !== undefined || isMute));
    return giveUpEarly === true && isAtRest && views.some(({ keepsFailing }) => keepsFailing);
  }

  #marks(): Entry["pods"] {
    const active = this.#views().flatMap(({ endpoint, mark }): [string, Mark][] =>
      mark ? [[endpoint.pod, mark]] : [],
    );
    return Object.fromEntries([...this.#dormant, ...active]);
  }

  async #discover(maxAgeMs?: number): Promise<Discovery> {
    const { baseModelName, only } = this.#task;
    const all = await this.#fleet.discover(baseModelName, maxAgeMs);
    const discovery = only ? narrowedTo(only, all) : all;
    const marks = this.#marks();
    const previous = this.#trackers;
    this.#trackers = new Map();
    for (const endpoint of discovery.endpoints) {
      let tracker = previous.get(endpoint.pod);
      if (!tracker || tracker.endpoint.start !== endpoint.start) {
        const deaths = (this.#deaths.get(endpoint.pod) ?? 0) + Number(tracker?.touched ?? false);
        this.#deaths.set(endpoint.pod, deaths);
        tracker = new PodTracker(this.#fleet, this.#task.goal.name, endpoint, markOf(marks, endpoint.pod));
        const knownHang = this.#fleet.hung.get(endpoint.start ?? "");
        if (knownHang) tracker.giveUp(knownHang);
        if (deaths >= mostDeaths)
          tracker.giveUp("its worker has died each time that it was given the adapter");
      }
      tracker.endpoint = endpoint;
      this.#trackers.set(endpoint.pod, tracker);
    }
    this.#dormant.clear();
    for (const [pod, mark] of Object.entries(marks)) {
      if (discovery.podNames.has(pod) && !this.#trackers.has(pod)) this.#dormant.set(pod, mark);
    }
    return discovery;
  }

  /** An API server that is away for a while is waited for, like a pod. */
  async #rediscover(last: Discovery): Promise<Discovery> {
    try {
      return await this.#discover(rediscoverMs / 2);
    } catch (error) {
      if (error instanceof ApiError && error.isPassing && Date.now() < this.#task.deadline) return last;
      throw error;
    }
  }

  #background(call: Promise<void>): Promise<void> {
    return call
      .catch((error: unknown) => {
        this.#crash ??= { error };
      })
      .finally(() => this.#wake.abort(noReason));
  }

  /** Gives the pods a moment to answer together, so that one write records the intent for all of them. */
  async #observe(): Promise<void> {
    const lists = this.#views()
      .filter(({ wantsList }) => wantsList)
      .map((tracker) => this.#background(tracker.list(this.#maxAgeMs())));
    for (const tracker of this.#views()) void tracker.probe();
    const answered = new AbortController();
    void Promise.all(lists).then(() => answered.abort(noReason));
    if (lists.length > 0) await sleep(tickMs, answered.signal);
  }

  async #apply(plans: RolePlan[]): Promise<void> {
    const steps = plans.flatMap(({ steps }) => steps);
    if (steps.length === 0) return;
    const targets = plans.flatMap(({ targets }) => targets);
    const unfinished = plans.flatMap(({ unfinished, toDrain, toLeave }) =>
      unfinished.filter((view) => !toDrain.includes(view) && !toLeave.includes(view)),
    );
    const { goal, uri } = this.#task;

    // Around an unload a pod passes through several states, and only "could be anything" is true of them all.
    const unloading = new Set(steps.filter(({ action }) => action === "unload").map(({ pod }) => pod));
    const intents = unfinished.flatMap((view): [string, Mark][] => {
      const { pod, start = "" } = view.endpoint;
      const holding = holdingOf(view, goal);
      if (unloading.has(pod) || (holding === "other" && (targets.includes(view) || !goal.inUse)))
        return [[pod, { start }]];
      return holding === "absent" && targets.includes(view) ? [[pod, intentFor(view, goal)]] : [];
    });
    const unsaved = intents.filter(([pod, intent]) => !covers(markOf(this.#saved, pod), intent));
    if (unsaved.length > 0) {
      this.#saved = { ...this.#saved, ...Object.fromEntries(unsaved) };
      await this.#task.saveMarks(this.#saved);
    }

    for (const { pod, action } of steps) {
      const tracker = this.#trackers.get(pod);
      if (!tracker) continue;
      this.#task.vigil?.watch([tracker.endpoint]);
      const { signal } = this.#stop;
      const call =
        action === "load"
          ? tracker.load(uri ?? "", intentFor(tracker, goal), signal)
          : tracker.unload(signal);
      void this.#background(this.#listAfter(call, tracker));
    }
  }

  /** The loop may be waiting for other pods' lists when a step ends, and would ask this pod a round later. */
  async #listAfter(step: Promise<void>, tracker: PodTracker): Promise<void> {
    await step;
    if (tracker.wantsList && !this.#stop.signal.aborted) await tracker.list(this.#maxAgeMs());
  }

  #finish(plans: RolePlan[], ending: Partial<Outcome> = {}): Outcome {
    const views = this.#views();
    // A pod that lets a list time out is hung. One that is slow over this load may still be fine for others.
    for (const { endpoint, silent, problem, busy, isMute } of views) {
      const cause = busy && isMute ? muteWords : silent ? problem?.message : undefined;
      if (cause !== undefined && endpoint.start) this.#fleet.hung.set(endpoint.start, cause);
    }
    const isInFlight = views.some(({ busy }) => busy);
    return {
      survey: surveyOf(this.#goal, plans),
      views,
      marks: this.#marks(),
      placement: this.#goal.placement,
      timedOut: false,
      toDrain: [],
      toLeave: [],
      casualties: [],
      refusals: this.#refusals(),
      downloaded: isInFlight || views.some(({ downloaded }) => downloaded),
      ...ending,
    };
  }
}
