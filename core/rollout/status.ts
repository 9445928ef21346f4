import { isDeepStrictEqual } from "node:util";
import type { ObjectEvent } from "../cluster/events.ts";
import type { Condition, ModelObject, ModelStatus, ModelStore } from "../cluster/models.ts";
import { inWholeSeconds } from "../time.ts";
import type { Survey } from "./survey.ts";

// The types, reasons and messages are those of Dynamo's operator, for the tools that watch for them.

type Verdict = Pick<Condition, "type" | "reason" | "message"> & { holds: boolean };

function endpointsVerdict({ spec }: ModelObject, survey: Survey): Verdict {
  const [type, total] = ["EndpointsReady", survey.endpoints.length];
  if (total === 0) {
    return {
      type,
      holds: false,
      reason: "NoEndpoints",
      message: `No endpoint slices found for base model ${spec.baseModelName}`,
    };
  }
  if (spec.modelType !== "lora") {
    return {
      type,
      holds: true,
      reason: "EndpointsDiscovered",
      message: `Found ${total} endpoint(s) for base model`,
    };
  }
  return survey.ready > 0 && survey.ready >= survey.desired
    ? { type, holds: true, reason: "AllEndpointsReady", message: `All ${survey.ready} endpoint(s) are ready` }
    : {
        type,
        holds: false,
        reason: "NotReady",
        message: `Found ${survey.ready} ready endpoint(s) out of ${total} total`,
      };
}

function servicesVerdict({ endpoints, services }: Survey): Verdict {
  const type = "ServicesFound";
  return endpoints.length > 0 && services.length > 0
    ? { type, holds: true, reason: "ServicesFound", message: `Found ${services.length} service(s)` }
    : { type, holds: false, reason: "NoServicesFound", message: "No services with endpoints found" };
}

/** `rollback` says why the pods hold an earlier source than the spec's, which they then aren't ready for. */
export function statusOf(
  object: ModelObject,
  survey: Survey,
  rollback: string | undefined,
  now: Date,
): ModelStatus {
  const counts = object.spec.modelType === "lora" && rollback === undefined;
  const endpoints = survey.endpoints.map(({ pod, address, ready }) => ({
    address,
    podName: pod,
    ready: counts && ready,
  }));
  const readyEndpoints = endpoints.filter(({ ready }) => ready).length;
  const verdicts = [endpointsVerdict(object, { ...survey, ready: readyEndpoints }), servicesVerdict(survey)];
  if (rollback !== undefined)
    verdicts.push({ type: "RolledBack", holds: true, reason: "SourceFailed", message: rollback });

  const conditions = verdicts.map(({ holds, ...verdict }) => {
    const status = holds ? "True" : "False";
    const before = object.status?.conditions.find(
      (old) => old.type === verdict.type && old.status === status,
    );
    const lastTransitionTime = before?.lastTransitionTime ?? inWholeSeconds(now);
    return { ...verdict, status, lastTransitionTime, observedGeneration: object.metadata.generation };
  });
  return { endpoints, readyEndpoints, totalEndpoints: endpoints.length, conditions };
}

const eventReasons: Record<string, string> = {
  NoEndpoints: "NoEndpointsFound",
  AllEndpointsReady: "EndpointsReady",
};

/** Writes the status and its event, unless nothing has changed. Gives the object, if it was written. */
export async function publishStatus(
  store: ModelStore,
  object: ModelObject,
  survey: Survey,
  rollback?: string,
): Promise<ModelObject | undefined> {
  const status = statusOf(object, survey, rollback, new Date());
  const written = isDeepStrictEqual(status, object.status)
    ? undefined
    : await store.writeStatus(object, status);
  if (!written) return undefined;
  const events = status.conditions
    .filter(({ type }) => type === "EndpointsReady")
    .map(({ status, reason, message }): ObjectEvent => ({
      type: status === "True" ? "Normal" : "Warning",
      reason: eventReasons[reason] ?? reason,
      message,
    }));
  await Promise.all(events.map((event) => store.recordEvent(object, event)));
  return written;
}
