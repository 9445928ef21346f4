import type * as pulumi from "@pulumi/pulumi";
import { getConfig } from "@pulumi/pulumi/runtime/config.js";
import { dynamicProvider } from "./components/dynamic-provider.ts";
import { givePulumiAHeadStart } from "./components/head-start.ts";
import { dropPulumisTraces } from "./components/stack-traces.ts";
import { configNamespace } from "./core/names.ts";

export default async function program(): Promise<pulumi.Inputs> {
  dropPulumisTraces();
  if (["models", "manifests"].some((key) => getConfig(`${configNamespace}:${key}`) !== undefined)) {
    // Pulumi does nothing else while that process starts, which takes as long as our imports.
    dynamicProvider();
    await givePulumiAHeadStart();
  }
  const { declareStack } = await import("./components/stack.ts");
  return declareStack();
}
