import type { Discovery } from "../cluster/discovery.ts";
import type { Fleet } from "../cluster/fleet.ts";
import { sleep } from "../time.ts";
import type { WantedModel } from "./model.ts";
import { progressLog, type Log } from "./progress.ts";
import { roleGroupsOf } from "./roles.ts";
import { joinRoles, missingPods, type Survey } from "./survey.ts";
import { describeSurvey } from "./wording.ts";

const pollMs = 1000;

/** For a model that isn't a lora no worker is asked: a pod is ready when Kubernetes says so. */
export function surveyBase({ minReady }: WantedModel, discovery: Discovery): Survey {
  const parts = roleGroupsOf(discovery).map((group) => {
    const { endpoints, expected: desired = 0 } = group;
    const staying = endpoints.filter(({ outdated }) => !outdated);
    const required = group.required(minReady, desired);
    const unready = endpoints.filter(({ ready }) => !ready);
    return {
      group,
      endpoints: endpoints.map(({ pod, address, ready }) => ({ pod, address, ready })),
      desired,
      required,
      lasting: staying.filter(({ ready }) => ready).length,
      findings: [
        ...unready.map(({ pod, fault }) => ({ subject: pod, message: fault?.message ?? "not ready" })),
        ...(desired + required > 0 ? missingPods(group, desired - staying.length) : []),
      ],
    };
  });
  return joinRoles(parts);
}

/** Waits until enough pods are ready, they never can be, or the model's time is up. */
export async function awaitBase(fleet: Fleet, model: WantedModel, log: Log): Promise<Survey> {
  const deadline = Date.now() + model.timeoutMs;
  const progress = progressLog(log);
  for (;;) {
    const discovery = await fleet.discover(model.baseModelName);
    const survey = surveyBase(model, discovery);
    const isHopeless = survey.cannotStart || (discovery.complete && survey.required > survey.desired);
    if (survey.sufficient || isHopeless || Date.now() >= deadline) return survey;
    progress(describeSurvey(survey));
    await sleep(pollMs);
  }
}
