import { z } from "zod";
import type { ModelObject } from "../cluster/models.ts";
import { parseJson } from "../json.ts";
import { keys } from "../names.ts";
import type { Inspection } from "./inspect.ts";
import { versionOf } from "./record.ts";
import { nameSome } from "./wording.ts";

const mostFindings = 8;

const reportSchema = z.object({
  format: z.literal(1),
  /** How the last request ended. */
  answer: z.object({
    request: z.string(),
    failure: z.string().optional(),
    /** Set where the work ended in an error, before it could count the pods. */
    isCutShort: z.boolean().optional(),
    warnings: z.array(z.string()),
  }),
  /** Of the source that the survey is for. */
  version: z.string().optional(),
  rolledBack: z.boolean(),
  drift: z.array(z.string()),
  survey: z.object({
    endpoints: z.array(z.object({ pod: z.string(), address: z.string(), ready: z.boolean() })),
    services: z.array(z.string()),
    adapterService: z.string().optional(),
    ready: z.number(),
    desired: z.number(),
    required: z.number(),
    serving: z.boolean(),
    sufficient: z.boolean(),
    cannotStart: z.boolean(),
    findings: z.array(z.object({ subject: z.string(), message: z.string() })),
  }),
});

/** What the keeper tells runs that can't reach the pods. An object's status has no room for it. */
export type Report = z.output<typeof reportSchema>;

/** The keeper writes one that can't be read anew. */
export function reportOn(object: ModelObject | undefined): Report | undefined {
  return reportSchema.safeParse(parseJson(object?.metadata.annotations[keys.report] ?? "")).data;
}

export function encodeReport(
  answer: Report["answer"],
  { survey, source, drift, rolledBack }: Omit<Inspection, "backup">,
): string {
  // A worker's words can be long, and every pod may say the same.
  const findings = [...Map.groupBy(survey.findings, ({ message }) => message)]
    .slice(0, mostFindings)
    .map(([message, group]) => ({ subject: nameSome(group.map(({ subject }) => subject)), message }));
  const version = source && versionOf(source);
  return JSON.stringify(
    reportSchema.parse({ format: 1, answer, version, rolledBack, drift, survey: { ...survey, findings } }),
  );
}
