import { z } from "zod";
import { UserError } from "../../errors.ts";
import { parseJson } from "../../json.ts";

export const drainLeaseName = "pulumi-dynamo-drain";

const place = { baseModelName: z.string(), pod: z.string() };

const ledgerSchema = z.object({
  format: z.literal(1),
  /** The pods that may be out of traffic. */
  out: z.array(z.object(place)),
  /** The copies that may be on borrowed pods. One with an empty version is what a deleted model left behind. */
  loans: z.array(z.object({ ...place, start: z.string(), name: z.string(), version: z.string() })),
});

/** What a round of drains has begun. It is written on the Lease first, so that any later run can undo it. */
export type Ledger = Omit<z.output<typeof ledgerSchema>, "format">;
export type Loan = Ledger["loans"][number];

export function readLedger(note: string | undefined): Ledger {
  if (note === undefined) return { out: [], loans: [] };
  const ledger = ledgerSchema.safeParse(parseJson(note)).data;
  if (ledger) return ledger;
  throw new UserError(
    `The Lease ${drainLeaseName} is damaged, or was written by a newer pulumi-dynamo. Upgrade the package, or delete it.`,
  );
}

export function encodeLedger({ out, loans }: Ledger): string | undefined {
  return out.length + loans.length > 0 ? JSON.stringify({ format: 1, out, loans }) : undefined;
}
