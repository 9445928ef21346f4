import { readFileSync } from "node:fs";
import path from "node:path";
import { expect, it, onTestFinished } from "vitest";
import { parse } from "yaml";
import { start } from "../support/cluster.ts";
import { offTheNode } from "../support/laptop.ts";
import { examplesIn, repositoryRoot } from "../support/repository.ts";
import { heldBy, lora, workerService } from "../support/simulated.ts";
import { createStack } from "../support/stack.ts";

const { steps } = parse(examplesIn("docs/ci.md", "yaml")[0]).jobs.pulumi;

it("the manual's steps fail a pull request with bad config, and roll out a merge", async () => {
  const stack = await createStack("ci");
  onTestFinished(() => stack.discard());
  const summary = path.join(stack.folder, "summary");
  const env = {
    ...process.env,
    ...offTheNode(),
    PULUMI_STACK: "ci",
    CONFIG: stack.configFile,
    GITHUB_STEP_SUMMARY: summary,
  };
  function on(event: string) {
    const { run } = steps.find((step) => step.if?.includes(`'${event}'`));
    const script = `pulumi() { command pulumi "$@" --config-file "$CONFIG"; }; ${run}`;
    // As GitHub runs a step with `shell: bash`.
    return start("bash", ["-eo", "pipefail", "-c", script], { cwd: repositoryRoot, env }).done;
  }
  const graphs = { qwen: { services: { Worker: workerService({ replicas: 1 }) } } };

  stack.configure({ graphs, models: { sql: lora("gs://adapters/sql") } });
  expect((await on("pull_request")).code).not.toBe(0);
  expect(readFileSync(summary, "utf8")).toContain("dynamo:models.sql.source.uri");

  stack.configure({ graphs, models: { sql: lora("s3://adapters/sql") }, reach: undefined });
  expect(await on("push")).toMatchObject({ code: 0 });
  expect(await heldBy(stack)).toEqual([{ sql: "s3://adapters/sql" }]);
});
