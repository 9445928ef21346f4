import { formatDuration } from "../time.ts";
import type { Survey } from "./survey.ts";

const mostSubjectsNamed = 8;

const mostLines = 6;

export function nameSome(names: string[]): string {
  const more = names.length > mostSubjectsNamed ? ` and ${names.length - mostSubjectsNamed} more` : "";
  return names.slice(0, mostSubjectsNamed).join(", ") + more;
}

/** One line for each distinct message, naming its pods. Short enough for state, events and gRPC errors. */
export function summarize(findings: Survey["findings"]): string[] {
  const lines = [...Map.groupBy(findings, ({ message }) => message)].map(
    ([message, group]) => `${nameSome(group.map(({ subject }) => subject))}: ${message}`,
  );
  return lines.length > mostLines
    ? [...lines.slice(0, mostLines), `and ${lines.length - mostLines} more causes`]
    : lines;
}

export function describeSurvey({
  ready,
  desired,
  findings,
}: Pick<Survey, "ready" | "desired" | "findings">): string {
  return [`${ready} of ${desired} pods ready`, ...summarize(findings)].join("; ");
}

/** The message for a wait that has ended with too few pods. */
export function describeShortfall(
  survey: Pick<Survey, "ready" | "desired" | "required" | "findings">,
  waitedMs?: number,
): string {
  const { ready, desired, required, findings } = survey;
  const after = waitedMs === undefined ? "" : ` after ${formatDuration(waitedMs)}`;
  const remedy =
    required > desired && desired > 0
      ? ["minReady is more than there are pods. Lower it, or add workers."]
      : [];
  return [
    `${ready} of ${desired} pods ready${after}, and ${required} must be${ready >= required && ready < desired ? ", enough in each role" : ""}.`,
    ...summarize(findings),
    ...remedy,
  ].join("\n  ");
}

export const headed = (heading: string, findings: Survey["findings"]): string =>
  [heading, ...summarize(findings)].join("\n  ");

export const objectIsGone = "its DynamoModel object is gone";
export const deletionIsUnfinished = "its deletion was begun and not finished";
