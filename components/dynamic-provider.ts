import * as pulumi from "@pulumi/pulumi";
import { perProgram } from "./per-program.ts";

/** Calling any function of a provider registers it first. This one has none, so the call itself fails. */
const registration = perProgram(() =>
  pulumi.runtime.invoke("pulumi-nodejs:dynamic:register", {}).catch(() => undefined),
);

/**
 * Holds back a component until this run's dynamic provider is registered. After any change of config, that ends the
 * process that served the refresh, and with it any call in flight, such as the unload before an object's replacement.
 */
export function afterDynamicProvider(
  opts: pulumi.ComponentResourceOptions | undefined,
): pulumi.ComponentResourceOptions {
  const dependsOn = registration().then(() => opts?.dependsOn ?? []);
  return { ...opts, dependsOn: dependsOn as Promise<pulumi.Resource[]> };
}
