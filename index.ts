import { setTimeout as sleep } from "node:timers/promises";
import type * as pulumi from "@pulumi/pulumi";
import { DynamoGraph, DynamoModels, Keeper, ModelServer, toStackOutputs } from "./components/index.ts";
import { dynamicProvider } from "./components/dynamic-provider.ts";
import { dropPulumisTraces, withoutTraces } from "./components/stack-traces.ts";
import { readStackArgs } from "./components/stack-config.ts";
import { declareSurroundings } from "./components/stack-objects.ts";

/** For what is declared so far to go out, so that Pulumi has work while the models keep this process busy. */
const sendingMs = 20;

export default async function program(): Promise<pulumi.Inputs> {
  dropPulumisTraces();
  const stack = await readStackArgs();
  // Its process starts while the rest is being declared.
  if (stack.models.length > 0) dynamicProvider();
  const dependsOn = await declareSurroundings(stack);
  await sleep(sendingMs);
  // A keeper's objects outlive the models, which may need it to unload. Nothing waits for its pod.
  const keepers = stack.keepers.map((args) => new Keeper(args.namespace, args, { dependsOn }).deployment);
  const serving = [
    ...stack.graphs.map((args) => [args.name, new DynamoGraph(args.name, args, { dependsOn })] as const),
    ...stack.servers.map((args) => [args.name, new ModelServer(args.name, args, { dependsOn })] as const),
  ];
  // Each dependency is stored with each model, and a keeper stands for its own.
  const ofModels = { dependsOn: keepers.length > 0 ? keepers : dependsOn };
  const wanted = Object.fromEntries(stack.models.map((args) => [args.name, args]));
  const declareModels = (): DynamoModels => new DynamoModels("models", { models: wanted }, ofModels);
  return toStackOutputs({
    serving: Object.fromEntries<DynamoGraph | ModelServer>(serving),
    models: stack.models.length > 0 ? withoutTraces(declareModels).models : {},
  });
}
