import { parseJson } from "../../core/json.ts";

const quote = 0x22;
const [backslash, colon, comma, openBrace, closeBrace, openBracket, closeBracket] = Buffer.from("\\:,{}[]");

/** Where a value lies in a body. */
interface Span {
  start: number;
  end: number;
}

function endOfString(body: Buffer, start: number): number {
  for (let at = body.indexOf(quote, start + 1); at !== -1; at = body.indexOf(quote, at + 1)) {
    let slashes = 0;
    while (body[at - 1 - slashes] === backslash) slashes++;
    if (slashes % 2 === 0) return at;
  }
  return body.length;
}

function valueAt(body: Buffer, { start, end }: Span): unknown {
  return parseJson(body.toString("utf8", start, end));
}

/**
 * The fields of a JSON object, of which the last of a name counts. Parsing and writing the whole body again
 * would be slower, and would round a 64-bit seed.
 */
function fieldsOf(body: Buffer): Map<unknown, Span> {
  const fields = new Map<unknown, Span>();
  let depth = 0;
  let fieldStart = 0;
  let valueStart: number | undefined;
  for (let at = 0; at < body.length; at++) {
    const byte = body[at];
    const opens = byte === openBrace || byte === openBracket;
    const closes = byte === closeBrace || byte === closeBracket;
    if (byte === quote) at = endOfString(body, at);
    else if (depth === 1 && byte === colon) valueStart = at + 1;
    else if (depth === 1 && (byte === comma || closes)) {
      if (valueStart !== undefined)
        fields.set(valueAt(body, { start: fieldStart, end: valueStart - 1 }), { start: valueStart, end: at });
      if (closes) break;
      [fieldStart, valueStart] = [at + 1, undefined];
    } else if (opens && depth++ === 0) fieldStart = at + 1;
    else if (closes) depth--;
  }
  return fields;
}

/** `body` with the field `name` changed by `change`, and every other byte as it was. */
export function withField(body: Buffer, name: string, change: (value: unknown) => unknown): Buffer {
  const span = fieldsOf(body).get(name);
  if (!span) return body;
  const value = valueAt(body, span);
  const changed = change(value);
  if (changed === value) return body;
  return Buffer.concat([
    body.subarray(0, span.start),
    Buffer.from(JSON.stringify(changed)),
    body.subarray(span.end),
  ]);
}
