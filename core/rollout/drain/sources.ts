import type { ModelObject } from "../../cluster/models.ts";
import { pinned } from "../../sources/pin.ts";
import type { Situation, Worker } from "./plan.ts";
import { mayBeTainted } from "../marks.ts";
import { entriesIn, markOf, versionOf, type Entry } from "../record.ts";

/** The sources that this run knows for a name, which may be secrets that no record has. The best comes first. */
export type KnownSources = (baseModelName: string, name: string) => string[];

export function findEntry(
  objects: ModelObject[],
  baseModelName: string,
  name: string,
): { object: ModelObject; entry: Entry } | undefined {
  for (const object of objects.filter(({ spec }) => spec.baseModelName === baseModelName)) {
    const entry = entriesIn(object).find((entry) => entry.name === name);
    if (entry) return { object, entry };
  }
  return undefined;
}

/** Answers from the records what a borrowed pod would have to load, and whether it can. */
export function lendingFrom(
  objects: ModelObject[],
  known: KnownSources,
): Pick<Situation, "sourceOf" | "refusalOf"> {
  return {
    sourceOf({ baseModelName, endpoint }: Worker, name) {
      const { object, entry } = findEntry(objects, baseModelName, name) ?? {};
      const own = known(baseModelName, name);
      const declared = object?.spec.source?.uri;
      const uris = [...own, entry?.proven?.uri, declared && pinned(declared, entry?.proven?.commit)];
      const mark = markOf(entry?.pods ?? {}, endpoint.pod);
      const versions = [mark?.start === endpoint.start ? mark?.version : undefined, entry?.proven?.version];
      // A name that is being adopted has no version to go by.
      const [uri = entry?.proven ? undefined : own[0]] = versions.flatMap((version) =>
        uris.filter((uri) => uri && versionOf(uri) === version),
      );
      if (uri !== undefined) return { uri };
      return entry && !entry.proven ? "unused" : undefined;
    },
    refusalOf({ baseModelName, endpoint }, name) {
      const mark = markOf(findEntry(objects, baseModelName, name)?.entry.pods ?? {}, endpoint.pod);
      const message = `a load of it was left unfinished on ${endpoint.pod}, which its own model's rollout mends`;
      return mayBeTainted(mark, endpoint.start) ? { message, isLasting: false } : undefined;
    },
  };
}
