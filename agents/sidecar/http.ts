import { createHash, timingSafeEqual } from "node:crypto";
import type { IncomingMessage, ServerResponse } from "node:http";
import { apiKeyHeader } from "../../core/spec/agent.ts";

export type Handler = (request: IncomingMessage, response: ServerResponse) => Promise<void>;

/** An answer other than a success, for a handler to throw. */
export class HttpError extends Error {
  readonly status: number;

  constructor(status: number, message: string) {
    super(message);
    this.status = status;
  }
}

export function sendJson(response: ServerResponse, status: number, body: object): void {
  const text = JSON.stringify(body);
  response.writeHead(status, {
    "content-type": "application/json",
    "content-length": Buffer.byteLength(text),
  });
  response.end(text);
}

/** What is over the limit is read and dropped, so that the sender gets to see the refusal. */
export function readBody(message: IncomingMessage, maxBytes: number): Promise<Buffer> {
  return new Promise((resolve, reject) => {
    const chunks: Buffer[] = [];
    let size = 0;
    message.on("data", (chunk: Buffer) => {
      size += chunk.length;
      if (size <= maxBytes) chunks.push(chunk);
      else chunks.length = 0;
    });
    message.on("error", reject).on("end", () => {
      if (size <= maxBytes) resolve(Buffer.concat(chunks));
      else reject(new HttpError(413, `The body is larger than ${maxBytes} bytes.`));
    });
  });
}

/** Still percent-encoded, without the query. */
export function pathOf({ url = "/" }: IncomingMessage): string {
  return url.split("?", 1)[0] ?? url;
}

function fingerprint(text: string): Buffer {
  return createHash("sha256").update(text).digest();
}

/** As a bearer token, or in our own header. */
export function carriesKey({ headers }: IncomingMessage, key: string): boolean {
  return [headers[apiKeyHeader], /^bearer +(.*)/i.exec(headers.authorization ?? "")?.[1]].some(
    (offered) => typeof offered === "string" && timingSafeEqual(fingerprint(offered), fingerprint(key)),
  );
}
