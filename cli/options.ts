import { InvalidArgumentError } from "commander";
import { namespaceName } from "../core/spec/fields.ts";
import { parse } from "../core/spec/problems.ts";

export function parseNamespace(value: string): string {
  const [problem] = parse(namespaceName, value, []).problems;
  if (problem) throw new InvalidArgumentError(`It ${problem.message}`);
  return value;
}
