// The bundle's entry. `agentCommand` starts it, with the job as the last argument.
import { causeOf, isPermanent, PermanentError } from "../core/sources/source.ts";
import { agentJobs, pullExitCodes, pullSettingsSchema, sidecarSettingsSchema } from "../core/spec/agent.ts";
import { pull } from "./pull/pull.ts";
import { readApiKey, readSettings } from "./settings.ts";
import { startSidecar } from "./sidecar/sidecar.ts";

const { env } = process;
const stopping = new AbortController();
// A container's first process gets no default action for a signal.
for (const name of ["SIGTERM", "SIGINT"])
  process.on(name, () => stopping.abort(new Error(`Stopped by ${name}.`)));

async function run(job: string | undefined): Promise<void> {
  const { signal } = stopping;
  // The engine may run as another user.
  process.umask(0o002);
  if (job === "pull") return pull(readSettings(pullSettingsSchema, env), { env, signal });
  if (job !== "sidecar") throw new PermanentError(`The job must be ${agentJobs.join(" or ")}.`);
  const sidecar = await startSidecar(readSettings(sidecarSettingsSchema, env), {
    env,
    apiKey: readApiKey(env),
  });
  if (!signal.aborted) await new Promise((resolve) => signal.addEventListener("abort", resolve));
  await sidecar.stop();
}

run(process.argv.at(-1)).then(
  () => process.exit(0),
  (error: unknown) => {
    // On the stream of all other lines, so that it is the last.
    const code = isPermanent(error) ? pullExitCodes.permanent : pullExitCodes.passing;
    process.stdout.write(`error: ${causeOf(error).replace(/\s+/g, " ")}\n`, () => process.exit(code));
  },
);
