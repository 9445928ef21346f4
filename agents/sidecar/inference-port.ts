import type { IncomingMessage, ServerResponse } from "node:http";
import { unescape } from "node:querystring";
import { messageOf } from "../../core/errors.ts";
import { parseJson } from "../../core/json.ts";
import { apiKeyHeader } from "../../core/spec/agent.ts";
import type { Adapters } from "./adapters.ts";
import { modelsIn } from "./engine.ts";
import { forward, relay, without } from "./forward.ts";
import { carriesKey, HttpError, pathOf, readBody, sendJson, type Handler } from "./http.ts";
import { translateList, translateRequest, type Translation } from "./naming.ts";
import type { Watch } from "./watch.ts";

const maxBodyBytes = 128 * 1024 ** 2;

/** Anywhere in a path, as an engine may serve under a prefix. `adapters` is vLLM's route for SageMaker. */
const loadRoutes = /load_lora_adapter|(^|\W)adapters(\W|$)/i;
const keylessRoutes = /^(\/v1)?\/(health(\/ready|\/live|_generate)?|metrics|ping|version)\/?$/;

const droppedHeaders = [
  "content-length",
  // A name can't be found in a compressed answer.
  "accept-encoding",
  // vLLM takes an adapter's name from this one too.
  "x-amzn-sagemaker-adapter-identifier",
  apiKeyHeader,
];

export interface InferencePort {
  adapters: Adapters;
  watch: Watch;
  apiKey?: string;
  enginePort: number;
  healthPath: string;
  qualifiesNames: boolean;
}

/** A path that is still encoded after several rounds counts as one, since decoding it to the end takes long. */
function isLoadRoute(path: string, roundsLeft = 4): boolean {
  const decoded = unescape(path);
  return (
    loadRoutes.test(path) || (decoded !== path && (roundsLeft === 0 || isLoadRoute(decoded, roundsLeft - 1)))
  );
}

/** The key that the engine is to get. */
function admit({ apiKey, healthPath }: InferencePort, request: IncomingMessage): string | undefined {
  const path = pathOf(request);
  if (!path.startsWith("/")) throw new HttpError(400, "The request's target must be a path.");
  if (isLoadRoute(path))
    throw new HttpError(403, "The engine's own adapter routes are closed. Declare a DynamoModel instead.");
  if (apiKey === undefined) return undefined;
  const key = carriesKey(request, apiKey) ? apiKey : undefined;
  const isKeyless = request.method === "OPTIONS" || request.url === healthPath || keylessRoutes.test(path);
  // A body is held in memory, so only those who have the key may send one.
  const { "content-length": length = "0", "transfer-encoding": encoding } = request.headers;
  const hasBody = length !== "0" || encoding !== undefined;
  if (key === undefined && (!isKeyless || hasBody))
    throw new HttpError(401, "The API key is missing or wrong.");
  return key;
}

async function translate(
  port: InferencePort,
  request: IncomingMessage,
  response: ServerResponse,
): Promise<Translation | undefined> {
  const { adapters, watch, qualifiesNames } = port;
  const body = await readBody(request, maxBodyBytes);
  const isForm = request.headers["content-type"]?.toLowerCase().startsWith("multipart/");
  if (body.length === 0 || isForm) return { body, versions: new Set(), renames: new Map() };
  if (qualifiesNames && watch.listed.length === 0) await watch.look();
  if (response.destroyed) return undefined;
  const translation = translateRequest(body, {
    adapters: adapters.recorded,
    qualifiedBy: qualifiesNames ? watch.listed : undefined,
  });
  // In the same step as the look-up, so that no swap comes between.
  for (const version of translation.versions) {
    version.enter();
    response.once("close", () => version.leave(response.writableFinished));
  }
  return translation;
}

async function pass(port: InferencePort, request: IncomingMessage, response: ServerResponse): Promise<void> {
  const key = admit(port, request);
  const { method, url } = request;
  if (url === port.healthPath && port.adapters.recorded.size > 0) {
    // If the engine can't list, its own health is the better word.
    const view = await port.watch.look().catch(() => undefined);
    if (view?.restoring) throw new HttpError(503, "The adapters are being reloaded.");
  }
  const translation = await translate(port, request, response);
  if (!translation) return;
  const headers = {
    ...without(request.headers, droppedHeaders),
    ...(key && { authorization: `Bearer ${key}` }),
  };
  const before = port.adapters.recorded;
  const answer = await forward(
    { port: port.enginePort, method, path: url, headers, body: translation.body },
    response,
  );
  const isList =
    method === "GET" && answer.statusCode === 200 && /\/v1\/models\/?$/.test(unescape(pathOf(request)));
  if (!isList) {
    relay(answer, response, translation.renames);
    return;
  }

  const listed = modelsIn(parseJson((await readBody(answer, maxBodyBytes)).toString()));
  if (!listed) throw new HttpError(502, "The engine's list of models can't be read.");
  for (const [name, value = ""] of Object.entries(without(answer.headers, [])))
    response.setHeader(name, value);
  // The engine may have answered on either side of a swap.
  sendJson(response, 200, { object: "list", data: translateList(listed, before, port.adapters.recorded) });
}

const errorTypes: Record<number, string> = {
  401: "AuthenticationError",
  403: "PermissionDeniedError",
  404: "NotFoundError",
};

export function inferencePortHandler(port: InferencePort): Handler {
  return (request, response) =>
    pass(port, request, response).catch((error: unknown) => {
      const code = error instanceof HttpError ? error.status : 503;
      const type = errorTypes[code] ?? (code < 500 ? "BadRequestError" : "ServiceUnavailableError");
      sendJson(response, code, { error: { message: messageOf(error), type, param: null, code } });
    });
}
