import { type Dispatcher, EnvHttpProxyAgent, request } from "undici";
import { isPermanentStatus } from "../errors.ts";
import {
  PassingError,
  PermanentError,
  silenceMs,
  type Excerpt,
  type SourceFile,
  type Span,
} from "./source.ts";
import { rangeOf, take } from "./span.ts";

const mostRedirects = 10;
const redirects = [301, 302, 303, 307, 308];

let dispatcher: Dispatcher | undefined;

export type WebAnswer = Dispatcher.ResponseData;

export interface WebRequest {
  signal: AbortSignal;
  /** Goes only to the first URL's origin, never to where that redirects. */
  token?: string;
  offset?: number;
  /** In place of `offset`. */
  span?: Span;
}

/** Drops an answer unread. */
export function discard({ body }: WebAnswer): void {
  body.on("error", () => undefined).destroy();
}

/** A GET that follows redirects. */
export async function get(first: URL, { signal, token, offset = 0, span }: WebRequest): Promise<WebAnswer> {
  dispatcher ??= new EnvHttpProxyAgent({ headersTimeout: silenceMs, bodyTimeout: silenceMs });
  let url = first;
  for (let count = 0; count <= mostRedirects; count++) {
    const headers = {
      "user-agent": "pulumi-dynamo",
      "accept-encoding": "identity",
      ...(token && url.origin === first.origin && { authorization: `Bearer ${token}` }),
      ...(offset > 0 && { range: `bytes=${offset}-` }),
      ...(span && { range: rangeOf(span) }),
    };
    const answer = await request(url, { dispatcher, headers, signal }).catch(explainCertificate);
    const { location } = answer.headers;
    if (!redirects.includes(answer.statusCode) || typeof location !== "string") return answer;
    discard(answer);
    const next = new URL(location, url);
    if (next.protocol !== "https:" && next.protocol !== url.protocol)
      throw new PermanentError("The server redirects to an address that isn't https://.");
    url = next;
  }
  throw new PermanentError(`The server redirects more than ${mostRedirects} times.`);
}

export function explainCertificate(error: unknown): never {
  const { code = "" } = error as NodeJS.ErrnoException;
  if (!/CERT|UNABLE_TO_VERIFY/.test(code)) throw error;
  throw new PermanentError(
    `The server's certificate isn't trusted (${code}). For a private authority, set NODE_EXTRA_CA_CERTS.`,
  );
}

/** Throws unless `answer` is a success. `describe` words the failure. */
export function requireSuccess(answer: WebAnswer, describe: (answer: WebAnswer) => string): void {
  if (answer.statusCode === 200 || answer.statusCode === 206) return;
  discard(answer);
  throw new (isPermanentStatus(answer.statusCode) ? PermanentError : PassingError)(describe(answer));
}

/** The answer to a range that starts past the end, as any range of an empty file does. */
export const pastTheEnd = 416;

/** What a request for `span` got. A server that ignores ranges is hung up on once it has sent enough. */
export async function excerptOf(
  answer: WebAnswer,
  span: Span,
  describe: (answer: WebAnswer) => string,
): Promise<Excerpt> {
  const { statusCode, headers, body } = answer;
  if (statusCode === pastTheEnd) {
    discard(answer);
    return { bytes: Buffer.alloc(0) };
  }
  requireSuccess(answer, describe);
  const isPartial = statusCode === 206;
  const size = Number(isPartial ? String(headers["content-range"]).split("/")[1] : headers["content-length"]);
  return {
    bytes: await take(body, isPartial ? { ...span, start: 0 } : span),
    size: Number.isInteger(size) ? size : undefined,
  };
}

export function opened(
  { body, statusCode }: WebAnswer,
  offset: number,
): Awaited<ReturnType<SourceFile["open"]>> {
  return { bytes: body, start: statusCode === 206 ? offset : 0 };
}
