import type { Mark } from "../cluster/fleet.ts";
import type { Effect } from "../cluster/worker-errors.ts";

/**
 * Whether the engine may have refused a load of this name, on a pod that doesn't list it. The next load then
 * succeeds whatever its source, and serves another adapter's weights until it is unloaded and loaded again.
 */
export function mayBeTainted(mark: Mark | undefined, start: string | undefined): boolean {
  return mark !== undefined && mark.start === start && (mark.version === undefined || mark.pending === true);
}

/** The mark to record before a load. One with no version makes the plan replace that load, which cures a taint. */
export function markBeforeLoad(previous: Mark | undefined, start: string, version: string): Mark {
  return mayBeTainted(previous, start) ? { start } : { start, version, pending: true };
}

export type LoadResult = "loaded" | "already-loaded" | Effect;

export function markAfterLoad(
  previous: Mark | undefined,
  intent: Mark,
  result: LoadResult,
): Mark | undefined {
  const { start, version } = intent;
  switch (result) {
    case "loaded":
      return version === undefined ? { start } : { start, version };
    case "already-loaded":
      // Someone got there first: an earlier call of ours if we have a mark, and otherwise a stranger.
      return previous && { start };
    case "none":
      return previous;
    case "unknown":
      return intent;
    case "tainted":
      return { start };
  }
}

/** Whether `saved` stays true, should the process end right after a load that had this `intent`. */
export function covers(saved: Mark | undefined, intent: Mark): boolean {
  if (saved?.start !== intent.start) return false;
  return saved.version === undefined || (saved.version === intent.version && saved.pending === true);
}
