import type * as pulumi from "@pulumi/pulumi";
import { DynamoGraph, DynamoModel, Keeper, ModelServer, toStackOutputs } from "./components/index.ts";
import { dropPulumisTraces } from "./components/stack-traces.ts";
import { readStackArgs } from "./components/stack-config.ts";
import { declareSurroundings } from "./components/stack-objects.ts";

export default async function program(): Promise<pulumi.Inputs> {
  dropPulumisTraces();
  const stack = await readStackArgs();
  const dependsOn = await declareSurroundings(stack);
  // A keeper's objects outlive the models, which may need it to unload. Nothing waits for its pod.
  const keepers = stack.keepers.map((args) => new Keeper(args.namespace, args, { dependsOn }).deployment);
  const serving = [
    ...stack.graphs.map((args) => [args.name, new DynamoGraph(args.name, args, { dependsOn })] as const),
    ...stack.servers.map((args) => [args.name, new ModelServer(args.name, args, { dependsOn })] as const),
  ];
  // Each dependency is stored with each model, and a keeper stands for its own.
  const ofModels = { dependsOn: keepers.length > 0 ? keepers : dependsOn };
  const models = stack.models.map((args) => [args.name, new DynamoModel(args.name, args, ofModels)] as const);
  return toStackOutputs({
    serving: Object.fromEntries<DynamoGraph | ModelServer>(serving),
    models: Object.fromEntries(models),
  });
}
