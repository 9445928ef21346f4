import { z } from "zod";
import type { ModelObject } from "../cluster/models.ts";
import { UserError } from "../errors.ts";
import { parseJson } from "../json.ts";
import { keys, renderOwner } from "../names.ts";
import { pinned } from "../sources/pin.ts";
import { durationMs } from "../spec/fields.ts";
import { modelSchema, modelType } from "../spec/model.ts";
import { closedObject, formatProblems, parse, type Parsed } from "../spec/problems.ts";
import { rolloutSettings } from "../spec/rollout-settings.ts";
import type { WantedModel } from "./model.ts";
import { recordOf } from "./record.ts";

// What a DynamoModel asks for, to those who have only the object and no stack.

export const operatorFinalizer = "nvidia.com/finalizer";

/** Pulumi changes an object before its rollout has judged the change. Any other object is wanted as it stands. */
export function isStacks({ metadata }: ModelObject): boolean {
  return (metadata.annotations[keys.owner] ?? renderOwner) !== renderOwner;
}

export function isOperators({ metadata }: ModelObject): boolean {
  return metadata.finalizers?.includes(operatorFinalizer) ?? false;
}

function accepted<T>({ value, problems }: Parsed<T>): T {
  if (value === undefined) throw new UserError(formatProblems(problems));
  return value;
}

// A stack may be of a later release, with settings that this one doesn't know.
const [lenientSettings, strictSettings] = [z.object(rolloutSettings), closedObject(rolloutSettings)];

/** Throws what is wrong with the object. */
export function modelIn(object: ModelObject): WantedModel {
  const { metadata, spec } = object;
  const { order } = recordOf(object);
  const text = metadata.annotations[keys.rollout] ?? "{}";
  const schema = isStacks(object) ? lenientSettings : strictSettings;
  const { timeout, drainTime, ...settings } = accepted(
    parse(schema, parseJson(text) ?? text, [keys.rollout]),
  );
  if (!isStacks(object)) accepted(parse(modelSchema, spec, ["spec"]));
  const uri = spec.modelType === "lora" ? spec.source?.uri : undefined;
  return {
    ...settings,
    name: metadata.name,
    owner: metadata.annotations[keys.owner] ?? "",
    modelName: spec.modelName,
    baseModelName: spec.baseModelName,
    modelType: modelType.catch("base").parse(spec.modelType),
    source: uri && pinned(uri, order?.commit),
    commit: order?.commit,
    refusal: order?.refusal,
    request: order?.request,
    sourceIsSecret: order?.isSecret,
    timeoutMs: durationMs(timeout),
    drainTimeMs: drainTime === undefined ? undefined : durationMs(drainTime),
  };
}
