import { isDeepStrictEqual } from "node:util";
import type { ModelObject } from "../../core/cluster/models.ts";
import { UserError } from "../../core/errors.ts";
import { plain } from "../../core/json.ts";
import { earlierSource } from "../../core/rollout/change.ts";
import { isOperators, isStacks, modelIn, operatorFinalizer } from "../../core/rollout/from-object.ts";
import { orderOf, type WantedModel } from "../../core/rollout/model.ts";
import { entriesIn, entryOf, isTrialName, recordOf, versionOf } from "../../core/rollout/record.ts";
import { reportOn } from "../../core/rollout/report.ts";

export type Adapter = WantedModel & { source: string };

/** What the keeper may do about one object. It follows from the objects alone. */
export interface Assignment {
  object: ModelObject;
  /** What the object asks for, which its status is about. */
  model: WantedModel;
  /** What has served, and goes onto pods that lack it. */
  upkeep?: Adapter;
  /** Set while the object is short of what it asks for, and the keeper may see to that. */
  duty?: "rollOut" | "retire";
  /** Whether a rollout is the keeper's to run, should there be cause. */
  mayRollOut: boolean;
  /** Whether the status is the keeper's to write. */
  keepsStatus: boolean;
  /** Why its users won't get what they ask for. */
  complaint?: { reason: string; message: string };
}

/** The request that a run is waiting on. */
export function openRequest(object: ModelObject): string | undefined {
  const request = recordOf(object).order?.request;
  return request === reportOn(object)?.answer.request ? undefined : request;
}

/** For each adapter name of a base model, the objects whose records have it. */
export type Holders = ReadonlyMap<string, string[]>;

export function holdersAmong(objects: ModelObject[]): Holders {
  const holders = new Map<string, string[]>();
  for (const object of objects)
    for (const { name } of entriesIn(object))
      holders.set(name, [...(holders.get(name) ?? []), object.metadata.name]);
  return holders;
}

/** All that an object's assignment takes from `holders`. */
export function rivalsOf(object: ModelObject, holders: Holders): (string | undefined)[] {
  const names = [object.spec.modelName, ...entriesIn(object).map(({ name }) => name)];
  return names.map((name) => otherHolder(object, holders, name));
}

function otherHolder({ metadata }: ModelObject, holders: Holders, name: string): string | undefined {
  return holders.get(name)?.find((holder) => holder !== metadata.name);
}

function assignAdapter(object: ModelObject, model: Adapter, holders: Holders, known?: string): Assignment {
  const record = recordOf(object);
  const { generation } = object.metadata;
  const isOrdered = isDeepStrictEqual(
    plain(record.order ?? null),
    plain(orderOf(model, model.source, object)),
  );
  const isRequested = openRequest(object) !== undefined;
  const idle = { object, model, mayRollOut: false, keepsStatus: false };
  if (record.retired) return { ...idle, duty: isRequested ? "retire" : undefined };
  if (isRequested && !isOrdered)
    throw new UserError("The object was changed after Pulumi had written it. Run pulumi up again.");

  const holderOf = (name: string): string | undefined => otherHolder(object, holders, name);
  const rival = holderOf(model.modelName);
  const isHalted = record.haltedGeneration === generation;
  const hasFailed =
    isOrdered && (isHalted || record.failedGeneration === generation || model.refusal !== undefined);
  const mayRollOut = (isOrdered || !isStacks(object)) && !hasFailed && !rival;
  const own = entryOf(record, model.modelName);
  const former = record.adapters.filter((entry) => entry !== own && !isTrialName(entry.name));
  const isShort = !isOrdered || own?.proven?.version !== versionOf(model.source) || former.length > 0;
  const duty = isRequested || (mayRollOut && isShort) ? "rollOut" : undefined;

  const serving = [own, ...former].find((entry) => entry?.proven && !holderOf(entry.name));
  const source =
    serving?.proven?.version === versionOf(model.source)
      ? model.source
      : serving && earlierSource(serving, model.source, { source: known, backup: [] });
  const upkeep = serving &&
    source !== undefined && {
      ...model,
      modelName: serving.name,
      source,
      replicas: isOrdered && serving === own ? model.replicas : serving.placed?.replicas,
      minReady: 0,
      neverWaits: true,
      keepsOtherVersions: duty !== undefined || !isOrdered || isHalted,
    };
  const complaint =
    rival && !isStacks(object)
      ? {
          reason: "NameTaken",
          message: `The name "${model.modelName}" belongs to DynamoModel "${rival}". Choose another modelName.`,
        }
      : serving && !upkeep && !duty
        ? {
            reason: "SourceUnknown",
            message:
              "The source that serves is a secret that the object no longer has, so new pods can't get it. Run pulumi up.",
          }
        : undefined;
  const keepsStatus = record.order !== undefined || !isStacks(object);
  return { ...idle, upkeep: upkeep || undefined, duty, mayRollOut, keepsStatus, complaint };
}

/** `known` is the last source that was seen to serve, in case it is in no record. */
export function assign(object: ModelObject, holders: Holders, known?: string): Assignment {
  if (isOperators(object)) {
    throw new UserError(
      "Dynamo's operator manages this object, so the keeper leaves it alone. Set operator: true in the stack. " +
        `If the operator is gone, remove the finalizer ${operatorFinalizer}.`,
    );
  }
  const model = modelIn(object);
  const { source } = model;
  if (source === undefined)
    return { object, model, mayRollOut: false, keepsStatus: model.modelType !== "lora" };
  return assignAdapter(object, { ...model, source }, holders, known);
}
