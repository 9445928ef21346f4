import { expect, it } from "vitest";
import { tailOfLog } from "../../../core/cluster/log-tail.ts";

it.each([
  [
    "hides a secret that starts with another",
    "with sk-abc-admin",
    ["sk-abc", "sk-abc-admin"],
    "with [secret]",
  ],
  ["keeps the values of switches", "exit 1: true", ["1", "true"], "exit 1: true"],
])("the tail of a log %s", (_, log, secrets, shown) => {
  expect(tailOfLog(log, secrets)).toEqual([shown]);
});
