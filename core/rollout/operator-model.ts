import type { ModelObject } from "../cluster/models.ts";
import { noStatusYet } from "../cluster/operator-graph.ts";
import { sleep } from "../time.ts";
import { surveyBase } from "./base-model.ts";
import { goalOf, type Site, type WantedModel } from "./model.ts";
import { plan } from "./plan.ts";
import { progressLog, type Log } from "./progress.ts";
import { askPods, surveyOf, type Survey } from "./survey.ts";
import { describeSurvey } from "./wording.ts";

// With Dynamo's operator in charge, nothing here loads an adapter or writes to its object.

const pollMs = 1000;

const wording = {
  absent: "not loaded. The operator loads again when the pods change, so restart this one if it stays so",
  foreign: "lists it, but the operator doesn't report it as ready there",
};

/** A pod is ready when the operator says so of the present spec, and the pod itself lists the adapter. */
export async function surveyUnderOperator(
  { fleet }: Site,
  model: WantedModel,
  object: ModelObject | undefined,
): Promise<Survey> {
  const condition = object?.status?.conditions.find(({ type }) => type === "EndpointsReady");
  const isFresh =
    condition !== undefined &&
    (condition.observedGeneration ?? Infinity) >= (object?.metadata.generation ?? 0);
  const reported = new Set(
    isFresh ? object?.status?.endpoints.filter(({ ready }) => ready).map(({ podName }) => podName) : [],
  );
  const goal = model.source === undefined ? undefined : { ...goalOf(model, model.source), wording };
  const survey = goal
    ? await askPods(fleet, model.baseModelName, goal.name, ({ pod, start }) =>
        start && reported.has(pod) ? { start, version: goal.version } : undefined,
      ).then(({ views, discovery }) => surveyOf(goal, plan(goal, views, discovery)))
    : surveyBase(model, await fleet.discover(model.baseModelName));
  if (isFresh && survey.findings.length === 0) return survey;
  const message = isFresh ? condition.message : noStatusYet;
  return {
    ...survey,
    sufficient: survey.sufficient && isFresh,
    findings: [...survey.findings, { subject: "the operator", message }],
  };
}

/** Waits until the operator has brought the model to enough pods, they can't start, or the time is up. */
export async function awaitOperator(site: Site, model: WantedModel, log: Log): Promise<Survey> {
  const deadline = Date.now() + model.timeoutMs;
  const progress = progressLog(log);
  for (;;) {
    // Unlike a refresh, a wait gives a silent pod another chance.
    const fleet = { ...site.fleet, silent: new Map<string, string>() };
    const survey = await surveyUnderOperator({ ...site, fleet }, model, await site.store.get(model.name));
    if (survey.sufficient || survey.cannotStart || Date.now() >= deadline) return survey;
    progress(describeSurvey(survey));
    await sleep(pollMs);
  }
}
