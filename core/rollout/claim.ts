import { randomUUID } from "node:crypto";
import type { ModelObject, ModelStore } from "../cluster/models.ts";
import { UserError } from "../errors.ts";
import { keys } from "../names.ts";
import { sleep } from "../time.ts";
import { progressLog, type Log } from "./progress.ts";
import { encodeRecord, recordOf, type Entry, type ModelRecord, type Order } from "./record.ts";

/** How long a writer that was killed keeps others out. */
export const claimLifetimeMs = 20_000;
const renewEveryMs = 5000;
const pollMs = 500;

const thisProcess = randomUUID();

const holderFor = ({ keeperId }: ModelStore): string => keeperId ?? thisProcess;

/** The claim of another process, unless it has run out. */
export function claimOfOther(store: ModelStore, { claim }: ModelRecord): ModelRecord["claim"] {
  return claim && claim.holder !== holderFor(store) && Date.parse(claim.until) > Date.now()
    ? claim
    : undefined;
}

export interface Patience {
  deadline: number;
  onWait(message: string): void;
}

export function patienceFor({ timeoutMs }: { timeoutMs: number }, log: Log): Patience {
  return { deadline: Date.now() + timeoutMs, onWait: progressLog(log) };
}

/**
 * Changes an object's record by compare-and-swap, as soon as no other process has a claim on it.
 * Undefined when the object is gone.
 */
export async function changeRecord(
  store: ModelStore,
  known: ModelObject,
  change: (object: ModelObject) => ModelRecord,
  patience: Patience,
): Promise<ModelObject | undefined> {
  const { name, uid } = known.metadata;
  for (
    let object: ModelObject | undefined = known;
    object?.metadata.uid === uid;
    object = await store.get(name)
  ) {
    const record = recordOf(object);
    const claim = claimOfOther(store, record);
    if (!claim) {
      const changed = await store.annotate(object, keys.record, encodeRecord(change(object)));
      if (changed) return changed;
      continue;
    }
    if (Date.now() >= patience.deadline) {
      throw new UserError(
        `Another run is working on DynamoModel "${name}", with a claim until ${claim.until}. Try again when it has ended.`,
      );
    }
    if (claim.byKeeper && !claim.isAskedFor && store.keeperId === undefined)
      await store.annotate(
        object,
        keys.record,
        encodeRecord({ ...record, claim: { ...claim, isAskedFor: true } }),
      );
    patience.onWait(
      `waiting for ${claim.byKeeper ? "the keeper" : "another run"} to let go of DynamoModel "${name}"`,
    );
    await sleep(pollMs);
  }
  return undefined;
}

/** The right to change one model's adapters and record. */
export interface Claim {
  /** Undefined when the object is gone, and the record is only the backup's. */
  readonly object: ModelObject | undefined;
  readonly record: ModelRecord;
  update(change: (record: ModelRecord) => ModelRecord): Promise<void>;
  /** Shows in `record` at once, and is stored with the next write. For what a crash may lose. */
  note(change: (record: ModelRecord) => ModelRecord): void;
  /** Spares the next write a conflict with one of our own that wasn't to the record. */
  see(written: ModelObject | undefined): void;
  /** Throws once another process may have taken over. */
  assertHeld(): void;
}

/** Runs `work` as the only writer for a model. The claim expires unless it is renewed, so a crash blocks no one. */
export async function withClaim<T>(
  store: ModelStore,
  start: { object: ModelObject | undefined; backup: Entry[]; retired: boolean; order?: Order },
  patience: Patience,
  work: (claim: Claim) => Promise<T>,
): Promise<T> {
  const [holder, byKeeper] = [holderFor(store), store.keeperId === undefined ? undefined : true];
  let { object } = start;
  let record = recordOf(object, start.backup);
  let isHeld = false;
  let queue = Promise.resolve();
  let notes: ((record: ModelRecord) => ModelRecord)[] = [];
  const withNotes = (stored: ModelRecord, some = notes): ModelRecord =>
    some.reduce((changed, note) => note(changed), stored);
  const lost = (): UserError =>
    new UserError("This run stalled and lost its claim on the model. Run pulumi up again.");

  async function write(own: (record: ModelRecord) => ModelRecord, keep: boolean): Promise<void> {
    const carried = [...notes];
    const change = (stored: ModelRecord): ModelRecord => own(withNotes(stored, carried));
    let next = record;
    const changeLive = (live: ModelObject): ModelRecord => {
      const current = recordOf(live, record.adapters);
      if (isHeld && current.claim && current.claim.holder !== holder) throw lost();
      const until = new Date(Date.now() + claimLifetimeMs).toISOString();
      const isAskedFor = isHeld ? current.claim?.isAskedFor : undefined;
      next = { ...change(current), claim: keep ? { holder, until, byKeeper, isAskedFor } : undefined };
      return next;
    };
    object &&= await changeRecord(
      store,
      object,
      changeLive,
      isHeld ? { ...patience, deadline: 0 } : patience,
    );
    record = object ? next : change(record);
    notes = notes.slice(carried.length);
  }

  function enqueue(change: (record: ModelRecord) => ModelRecord, keep = true): Promise<void> {
    const written = queue.then(() => write(change, keep));
    queue = written.catch(() => undefined);
    return written;
  }

  await enqueue((current) => ({
    ...current,
    retired: start.retired || undefined,
    order: start.order ?? current.order,
  }));
  isHeld = true;
  let hasSucceeded = false;
  // A renewal that fails is made good by the next, or else noticed by assertHeld.
  const renewal = setInterval(() => void enqueue((current) => current).catch(() => undefined), renewEveryMs);
  try {
    const result = await work({
      get object() {
        return object;
      },
      get record() {
        return withNotes(record);
      },
      update: (change) => enqueue(change),
      note: (change) => void notes.push(change),
      see(written) {
        if (written && written.metadata.uid === object?.metadata.uid) object = written;
      },
      assertHeld() {
        if (object && record.claim && Date.parse(record.claim.until) <= Date.now()) throw lost();
      },
    });
    hasSucceeded = true;
    return result;
  } finally {
    clearInterval(renewal);
    // If this fails the claim runs out by itself, and the work's own error is the one worth seeing.
    await enqueue((current) => current, false).catch((error: unknown) => {
      if (hasSucceeded && notes.length > 0) throw error;
    });
  }
}
