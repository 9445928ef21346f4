import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { checkHost } from "../cluster/host.ts";
import { prepareEngines } from "../engines/prepare.ts";
import { runInside } from "../launch/enter.ts";
import { withSandbox } from "../launch/sandbox.ts";
import { repositoryRoot } from "../support/paths.ts";
import { ensureDocker } from "../tools/cluster-tools.ts";
import { installProjects } from "./install-projects.ts";
import { runScript } from "./npm.ts";

export async function test(vitestArgs: string[]): Promise<number> {
  await runScript("build");
  // vitest adds up --project flags, so ours would undo the user's choice.
  const chosen = vitestArgs.some((arg) => /^--project(=|$)/.test(arg));
  const tests = vitest([...(chosen ? [] : ["--project=unit", "--project=e2e"]), ...vitestArgs]);
  // Lint uses one core, so it runs beside the tests. Neither may end while the other still runs.
  const lint = vitestArgs.length === 0 ? runScript("lint") : undefined;
  await Promise.allSettled([tests, lint]);
  await lint;
  return tests;
}

export async function testEngines(vitestArgs: string[]): Promise<number> {
  await checkHost();
  await runScript("build");
  return vitest(["--project=engines", ...vitestArgs], await prepareEngines());
}

export async function testPackage(vitestArgs: string[]): Promise<number> {
  await checkHost();
  return inTemporaryFolder(async (folder) => {
    // Here, since the sandbox reaches no registry.
    await installProjects(folder);
    return vitest(["--project=package", ...vitestArgs], { PULUMI_DYNAMO_PROJECTS: folder });
  });
}

async function inTemporaryFolder<T>(work: (folder: string) => Promise<T>): Promise<T> {
  const folder = await mkdtemp(join(tmpdir(), "pulumi-dynamo-test-"));
  return work(folder).finally(() => rm(folder, { recursive: true, force: true }));
}

async function vitest(args: string[], variables: Record<string, string> = {}): Promise<number> {
  const entry = join(repositoryRoot, "node_modules/vitest/vitest.mjs");
  return withSandbox(
    (sandbox, env) =>
      runInside(sandbox, ["node", entry, "run", `--root=${repositoryRoot}`, ...args], {
        ...env,
        ...variables,
      }),
    await ensureDocker(),
  );
}
