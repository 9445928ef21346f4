import { messageOf, UserError } from "../errors.ts";

/** Trying again can't help. As with all errors here, the message never repeats a URI, which may be a secret. */
export class PermanentError extends UserError {}

/** The source says that it lacks what is named, as opposed to hiding it. */
export class AbsentError extends PermanentError {}

/** A failure that may pass, in our own words. */
export class PassingError extends UserError {}

export class NoCredentialsError extends PassingError {}

/** The listing is out of date, so only a new download can succeed. */
export class ChangedError extends PassingError {}

export type Bytes = AsyncIterable<Uint8Array>;

export interface Span {
  start: number;
  length: number;
}

export interface Excerpt {
  /** Fewer than were asked for where the file ends. */
  bytes: Buffer;
  /** Of the whole file, where the source tells it. */
  size?: number;
}

export interface SourceFile {
  /** Relative, with `/` between folders. It is the source's word, and may be anything. */
  path: string;
  size?: number;
  sha256?: string;
  etag?: string;
  /** Tries to start at `offset`. `start` is that, or 0 where the source can't. */
  open(offset: number, signal: AbortSignal): Promise<{ bytes: Bytes; start: number }>;
  /** Asks for `span` and no more. */
  read(span: Span, signal: AbortSignal): Promise<Excerpt>;
}

/** Where files come from. Variables such as `HF_TOKEN` are read from `env`. */
export interface Access {
  env: NodeJS.ProcessEnv;
  signal: AbortSignal;
  /** A web server has no listing, so it is asked for each of these. */
  likelyFiles?: readonly string[];
  /** A listing may leave out the files that lie more folders deep than this. */
  depth?: number;
}

/** A source that is silent for this long is taken to be cut off. */
export const silenceMs = 60_000;

const volumeFaults: Record<string, string> = {
  ENOSPC: "The volume is full. Give it more space.",
  EDQUOT: "The volume is full. Give it more space.",
  EACCES: "The volume can't be written by this user. Check its owner.",
  EROFS: "The volume is mounted read-only.",
};

function volumeFaultOf(error: unknown): string | undefined {
  const { code = "", syscall } = (error ?? {}) as NodeJS.ErrnoException;
  return syscall === "connect" ? undefined : volumeFaults[code];
}

export function isPermanent(error: unknown): boolean {
  return error instanceof PermanentError || volumeFaultOf(error) !== undefined;
}

export function causeOf(error: unknown): string {
  return volumeFaultOf(error) ?? messageOf(error);
}
