import type { Endpoint } from "../cluster/discovery.ts";
import type { Entrance } from "../cluster/entrances.ts";
import type { Fleet } from "../cluster/fleet.ts";
import { draining } from "../cluster/pods.ts";
import { WorkerError } from "../cluster/worker-errors.ts";
import { digest } from "../names.ts";
import type { Verify } from "../spec/verify.ts";
import { sleep } from "../time.ts";
import type { Survey } from "./survey.ts";

// That a worker lists an adapter doesn't show that a request gets there, or that the weights do anything.

const pollMs = 250;
const rediscoverMs = 1000;
/** For a frontend to catch up with its workers. It lists a model seconds before it can serve it. */
const catchUpMs = 15_000;
/** For Kubernetes to call a healthy worker ready. */
const probeLagMs = 30_000;

export interface Question {
  baseModelName: string;
  name: string;
  /** The pods that hold it. */
  pods: string[];
  verify?: Verify;
}

/** `unchecked`: the question couldn't be put. `unpublished`: a frontend that knows of other models lacks this one. */
export interface Doubt {
  kind: "unchecked" | "unlisted" | "unpublished" | "wrong";
  subject: string;
  message: string;
  /** How long it may last before it is believed. */
  patienceMs: number;
}

export function digestOfVerify(verify: Verify | undefined): string | undefined {
  return verify && digest(JSON.stringify([verify.prompt, verify.expect, verify.chat, verify.maxTokens]), 12);
}

/** A version that requests can't reach, or that answers wrongly, counts on no pod. */
export function discounted(survey: Survey, { subject, message }: Pick<Doubt, "subject" | "message">): Survey {
  return {
    ...survey,
    endpoints: survey.endpoints.map((endpoint) => ({ ...endpoint, ready: false })),
    ready: 0,
    serving: false,
    sufficient: false,
    findings: [{ subject, message }, ...survey.findings],
  };
}

async function entrancesTo(fleet: Fleet, holders: Endpoint[]): Promise<Entrance[]> {
  const [server] = holders.flatMap((holder) =>
    holder.server ? [{ ...holder, address: holder.server.inference }] : [],
  );
  if (server) return [server];
  const scopes = new Set(holders.flatMap(({ scope }) => scope ?? []));
  const frontends = scopes.size > 0 ? await fleet.frontends() : [];
  return frontends.filter(({ scope }) => scopes.has(scope ?? ""));
}

const quoted = (text: string): string => JSON.stringify(text.slice(0, 200));

async function baseNameAt(
  fleet: Fleet,
  { baseModelName }: Question,
  served: string[],
  holder: Endpoint,
): Promise<string | undefined> {
  if (served.includes(baseModelName)) return baseModelName;
  const { endpoints } = await fleet.discover(baseModelName);
  const listings = await Promise.all(
    endpoints.filter(({ routed }) => routed).map((endpoint) => fleet.list(endpoint)),
  );
  const bases = served.filter((name) => !listings.some((listing) => listing.has(name)));
  return bases.length === 1 || holder.server ? bases[0] : undefined;
}

async function whyWrong(
  fleet: Fleet,
  question: Question,
  verify: Verify,
  entrance: Entrance,
  base: () => Promise<string | undefined>,
): Promise<string | undefined> {
  const answer = await fleet.complete(entrance, question.name, verify);
  if (verify.expect !== undefined)
    return answer.includes(verify.expect)
      ? undefined
      : `verify: the answer ${quoted(answer)} lacks the expected text`;
  const baseName = await base();
  if (baseName === undefined) return "verify: can't tell which of its models is the base. Set verify.expect.";
  return answer === (await fleet.complete(entrance, baseName, verify))
    ? `verify: the answer ${quoted(answer)} is the base model's too, so the adapter has no effect on this prompt`
    : undefined;
}

/** Puts the question once. */
export async function look(
  fleet: Fleet,
  question: Question,
  endpoints: Endpoint[],
): Promise<Doubt | undefined> {
  const { name, verify } = question;
  const holders = endpoints.filter(({ pod }) => question.pods.includes(pod));
  // A sidecar's list and its routing are one thing.
  if (!verify && holders.every(({ server, scope }) => server ?? scope === undefined)) return undefined;
  const routed = holders.filter(({ routed }) => routed);
  const [holder] = routed;
  const absent = holders.find(({ role }) => !routed.some((other) => other.role === role));
  if (absent || !holder) {
    const patienceMs = absent?.traffic === draining || absent?.warming ? Infinity : absent ? probeLagMs : 0;
    return { kind: "unchecked", subject: absent?.pod ?? name, message: "gets no requests", patienceMs };
  }

  const entrances = await entrancesTo(fleet, routed);
  if (entrances.length === 0)
    return (
      verify && {
        kind: "unchecked",
        subject: holder.pod,
        message: "its graph has no frontend",
        patienceMs: 0,
      }
    );
  const running = entrances.filter(({ start, ready }) => start !== undefined && ready);
  if (running.length === 0) {
    const patienceMs = entrances.some(({ starting }) => starting)
      ? Infinity
      : entrances.some(({ start }) => start)
        ? probeLagMs
        : 0;
    return {
      kind: "unchecked",
      subject: entrances[0]?.pod ?? "",
      message: "the frontend isn't ready",
      patienceMs,
    };
  }

  for (const entrance of running) {
    const subject = entrance.pod;
    let isListed = false;
    try {
      const served = await fleet.served(entrance);
      if (!served.includes(name)) {
        const [kind, message] =
          served.length > 0
            ? (["unpublished", "the frontend doesn't list the adapter, though workers do"] as const)
            : (["unlisted", "the frontend lists no model at all, so it hasn't found its workers"] as const);
        return { kind, subject, message, patienceMs: catchUpMs };
      }
      isListed = true;
      const message =
        verify && entrance === running.at(-1)
          ? await whyWrong(fleet, question, verify, entrance, () =>
              baseNameAt(fleet, question, served, holder),
            )
          : undefined;
      if (message !== undefined) return { kind: "wrong", subject, message, patienceMs: 0 };
    } catch (error) {
      if (!(error instanceof WorkerError)) throw error;
      const patienceMs = error.permanent ? 0 : catchUpMs;
      return isListed
        ? { kind: "wrong", subject, message: `verify: ${error.message}`, patienceMs }
        : { kind: "unchecked", subject, message: error.message, patienceMs };
    }
  }
  return undefined;
}

/** Undefined once the frontends list the adapter, and it has passed `verify`. */
export async function confirm(
  fleet: Fleet,
  question: Question & { deadline: number; maxAgeMs?: number },
  onWait: (message: string) => void,
): Promise<Doubt | undefined> {
  const since = new Map<string, number>();
  for (let maxAgeMs = question.maxAgeMs ?? 0; ; maxAgeMs = Math.min(maxAgeMs, rediscoverMs)) {
    const { endpoints } = await fleet.discover(question.baseModelName, maxAgeMs);
    const doubt = await look(fleet, question, endpoints);
    if (!doubt) return undefined;
    const { kind, subject, patienceMs } = doubt;
    const key = `${kind} ${subject} ${patienceMs}`;
    const first = since.get(key) ?? Date.now();
    since.set(key, first);
    const isLate = Date.now() >= Math.min(first + patienceMs, Math.max(question.deadline, first + catchUpMs));
    // One model's wait for a frontend that is out of reach is enough for the run.
    const isKnown = kind === "unchecked" && !question.verify && fleet.silent.has(key);
    if (isLate && kind === "unchecked") fleet.silent.set(key, doubt.message);
    if (isLate || isKnown) return doubt;
    onWait(`${subject}: ${doubt.message}`);
    await sleep(pollMs);
  }
}
