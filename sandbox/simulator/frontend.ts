import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { get, type IncomingMessage } from "node:http";
import { json } from "node:stream/consumers";
import { parseObject, type Reply, type Request, routeNotFound, serve, type Server } from "./http.ts";
import { newsReader } from "./news.ts";

export interface DiscoveredWorker {
  /** The served name of its base model. */
  model: string;
  /** Of its system port. */
  url: string;
  /** The models that it is known to have. Default: those that it tells of itself. */
  announced?: string[];
}

export interface FrontendOptions {
  discover: () => Promise<DiscoveredWorker[]>;
  /** DYN_LORA_ENABLED. Without it, an adapter's requests also go to workers that don't hold it, and fail. */
  loraEnabled: boolean;
  /** Default: a free one. */
  port?: number;
  /** Default: 127.0.0.1. "*" is every IPv4 and IPv6 address. */
  host?: string;
}

interface ServingWorker {
  model: string;
  announced: string[];
  /** Model name, the base's included → the text it answers with. */
  answers: Map<string, string>;
}

const modelNotFound: Reply = {
  status: 404,
  body: { message: "Model not found", type: "Not Found", code: 404 },
};
const invalidRequest: Reply = {
  status: 400,
  body: { message: "Invalid request", type: "Bad Request", code: 400 },
};

/** Starts a simulated `dynamo.frontend`. Its answers say whose weights gave them. */
export function startFrontend(options: FrontendOptions): Promise<Server> {
  const { port = 0, host = "127.0.0.1" } = options;
  const frontend = new Frontend(options);
  return serve((request) => frontend.handle(request), port, host === "*" ? undefined : host);
}

class Frontend {
  readonly #options: FrontendOptions;
  /** Model name → requests so far, to take its workers in turn. */
  readonly #turns = new Map<string, number>();
  readonly #newsOf = newsReader();

  constructor(options: FrontendOptions) {
    this.#options = options;
  }

  handle({ method, path, body }: Request): Reply | Promise<Reply> {
    switch (`${method} ${path}`) {
      case "GET /live":
        return { status: 200, body: { status: "live" } };
      case "GET /health":
        return { status: 200, body: { status: "healthy" } };
      case "GET /v1/models":
        return this.#listModels();
      case "POST /v1/completions":
        return this.#complete(body, "text_completion", (text) => ({ text }));
      case "POST /v1/chat/completions":
        return this.#complete(body, "chat.completion", (content) => ({
          message: { role: "assistant", content },
        }));
      default:
        return routeNotFound;
    }
  }

  async #listModels(): Promise<Reply> {
    const names = new Set((await this.#fromEach((worker) => this.#modelsOf(worker))).flat());
    const data = [...names].map((id) => ({ id, object: "model", created: unixTime(), owned_by: "nvidia" }));
    return { status: 200, body: { object: "list", data } };
  }

  async #complete(body: string, object: string, choiceOf: (text: string) => object): Promise<Reply> {
    const model = parseObject(body)?.model;
    if (typeof model !== "string") return invalidRequest;

    const workers = await this.#fromEach(askWorker);
    const holders = workers.filter(({ announced }) => announced.includes(model));
    if (holders.length === 0) return modelNotFound;
    const candidates = this.#options.loraEnabled
      ? holders
      : workers.filter((worker) => holders.some((holder) => holder.model === worker.model));

    const turn = this.#turns.get(model) ?? 0;
    this.#turns.set(model, turn + 1);
    const text = candidates[turn % candidates.length]?.answers.get(model);
    if (text === undefined) return invalidRequest;
    const choices = [{ index: 0, ...choiceOf(text), finish_reason: "stop" }];
    return { status: 200, body: { id: randomUUID(), object, created: unixTime(), model, choices } };
  }

  async #modelsOf(worker: DiscoveredWorker): Promise<string[]> {
    if (worker.announced) return (await askWorker(worker)).announced;
    const adapters = await this.#newsOf(worker.url);
    return adapters ? [worker.model, ...adapters] : [];
  }

  async #fromEach<T>(ask: (worker: DiscoveredWorker) => Promise<T>): Promise<T[]> {
    const discovered = await this.#options.discover().catch((error: unknown) => {
      console.error(`Discovery failed: ${String(error)}`);
      return [];
    });
    // A worker that has just died is still in its EndpointSlice for a moment.
    const results = await Promise.allSettled(discovered.map(ask));
    return results.flatMap((result) => (result.status === "fulfilled" ? [result.value] : []));
  }
}

async function askWorker({ model, url, announced }: DiscoveredWorker): Promise<ServingWorker> {
  // Lighter than `fetch`, on the cores that a benchmark shares.
  const asked = get(`${url}/sim/adapters`, { signal: AbortSignal.timeout(5000) });
  const [response] = (await once(asked, "response")) as [IncomingMessage];
  asked.on("error", () => undefined);
  const adapters = (await json(response)) as Record<string, string>;
  const answers = new Map([[model, `Simulated answer from ${model}`]]);
  for (const [name, weights] of Object.entries(adapters))
    answers.set(name, `Simulated answer from ${weights.includes("no-effect") ? model : weights}`);
  return { model, announced: announced ?? [...answers.keys()], answers };
}

function unixTime(): number {
  return Math.floor(Date.now() / 1000);
}
