import { PermanentError } from "./source.ts";

const schemes = ["hf", "s3", "https", "file"] as const;
export type Scheme = (typeof schemes)[number];

const supported = "Use hf://org/repo@revision, s3://bucket/prefix, https://host/folder or file:///folder.";

/** Its groups are the repository and the revision. */
export const hfUri = /^hf:\/\/(\w[\w.-]*\/\w[\w.-]*)(?:@(\S+))?$/;

function withoutQuery(uri: string): string {
  return uri.startsWith("https://") ? uri.replace(/[?#].*/, "") : uri;
}

/** Half of a surrogate pair can't be put into a URL. */
export function hasStrayCharacter(uri: string): boolean {
  return /[\p{Cc}\p{Cs}]/u.test(uri) || uri !== uri.trim();
}

export function hasDotSegment(uri: string): boolean {
  return /[/\\](\.\.?)([/\\;?#@]|$)/.test(withoutQuery(uri).replace(/%(2e|2f|5c)/gi, decodeURIComponent));
}

/** In `hf://repo@revision`, which lacks its organisation, the `@` is no sign of one. */
export function hasCredential(uri: string): boolean {
  return /^\w+:\/\/[^/]*@/.test(withoutQuery(uri)) && !/^hf:\/\/[^/]*$/.test(uri);
}

/** Refuses a URI that could name one place to `isAllowed` and another to whoever opens it. */
export function schemeOf(uri: string): Scheme {
  const scheme = schemes.find((name) => uri.startsWith(`${name}://`));
  if (!scheme) throw new PermanentError(`The source has no supported scheme. ${supported}`);
  if (hasStrayCharacter(uri))
    throw new PermanentError("The source has white space at an end, or a line break. Remove it.");
  if (hasDotSegment(uri))
    throw new PermanentError("The source has . or .. in its path. Write the path in full.");
  if (hasCredential(uri))
    throw new PermanentError("The source holds a user name or password. Credentials can't go in a URI.");
  return scheme;
}

/** A prefix matches whole segments: `s3://team` admits `s3://team/a`, and not `s3://team-b/a`. */
export function isAllowed(uri: string, prefixes: readonly string[]): boolean {
  const boundary = { hf: /^[/@]/, https: /^[/?]/, s3: /^\//, file: /^\// }[schemeOf(uri)];
  return prefixes.some(
    (prefix) =>
      uri === prefix ||
      (uri.startsWith(prefix) && (prefix.endsWith("/") || boundary.test(uri.slice(prefix.length)))),
  );
}
