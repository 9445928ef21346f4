import type * as pulumi from "@pulumi/pulumi";
import type { KubernetesObject } from "../core/spec/stack.ts";
import { fieldManagerAnnotation, sharedObjectOptions } from "./cluster-access.ts";
import { DynamoCrds } from "./dynamo-crds.ts";
import { declareObject } from "./kubernetes-object.ts";
import type { StackArgs } from "./stack-config.ts";

const holdsData = ({ kind }: KubernetesObject): boolean =>
  kind === "PersistentVolumeClaim" || kind === "PersistentVolume";
const comesFirst = ({ kind }: KubernetesObject): boolean =>
  kind === "Namespace" || kind === "CustomResourceDefinition";

function namespacesToCreate({ config, graphs, models, objects }: StackArgs): KubernetesObject[] {
  if (!config.createNamespace) return [];
  const used = [config.namespace, ...[...graphs, ...models].flatMap(({ namespace }) => namespace ?? [])];
  const isListed = (name: string): boolean =>
    objects.some(({ kind, metadata }) => kind === "Namespace" && metadata.name === name);
  return [...new Set(used)]
    .filter((name) => name !== "default" && !isListed(name))
    .map((name) => ({ apiVersion: "v1", kind: "Namespace", metadata: { name } }));
}

/** Declares a stack's CRDs, namespaces and listed objects. Returns those that graphs and models must wait for. */
export async function declareSurroundings(stack: StackArgs): Promise<pulumi.Resource[]> {
  const { config, usesCluster } = stack;
  if (!usesCluster) return [];
  const objects = [...namespacesToCreate(stack), ...stack.objects];
  const kept = new Set<string>();
  for (const { kind, metadata } of objects)
    if (kind === "Namespace" && (await stack.hasClaimToKeep(metadata.name))) kept.add(metadata.name);

  function declare(object: KubernetesObject, dependsOn: pulumi.Resource[]): pulumi.Resource {
    const { kind, metadata } = object;
    const name = [metadata.namespace, metadata.name].filter(Boolean).join("/");
    const isKept =
      kind === "Namespace"
        ? kept.has(metadata.name)
        : holdsData(object)
          ? config.graphDefaults.retainVolumes !== false
          : kind === "CustomResourceDefinition";
    // Nothing waits for a listed object, which may be a Job that runs for hours or a claim that binds on first use.
    const own = {
      ...(!comesFirst(object) && { "pulumi.com/skipAwait": "true" }),
      ...fieldManagerAnnotation,
    };
    const annotated = {
      ...object,
      metadata: { ...metadata, annotations: { ...own, ...metadata.annotations } },
    };
    return declareObject(name, annotated, { ...(isKept && sharedObjectOptions()), dependsOn });
  }

  const first = objects.filter(comesFirst).map((object) => declare(object, []));
  if (!config.operator && config.crds !== "existing") first.push(new DynamoCrds("crds"));
  for (const object of objects.filter((object) => !comesFirst(object))) declare(object, first);
  return first;
}
