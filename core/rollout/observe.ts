import type { Discovery } from "../cluster/discovery.ts";
import { adapterServiceOf } from "./placement/adapter-service.ts";
import { goalOf, type Site, type WantedModel } from "./model.ts";
import type { Placements } from "./placement/placer.ts";
import { placementFor } from "./placement/placing.ts";
import { plan, type Goal, type Placement, type PodView, type RolePlan } from "./plan.ts";
import { markOf, type Entry } from "./record.ts";
import { askPods, surveyOf, type Survey } from "./survey.ts";

export interface Observation {
  discovery: Discovery;
  views: PodView[];
  goal: Goal;
  plans: RolePlan[];
  survey: Survey;
}

/** What the pods hold of one version, against what a rollout would aim for. It asks each once, and changes nothing. */
export async function observeAdapter(
  site: Site,
  model: WantedModel,
  entry: Entry | undefined,
  version: string,
  { isForecast = false } = {},
): Promise<Observation> {
  const { baseModelName, modelName: name } = model;
  const { discovery, views } = await askPods(site.fleet, baseModelName, name, ({ pod }) =>
    markOf(entry?.pods ?? {}, pod),
  );
  const goal: Goal = { ...goalOf(model, ""), version, inUse: entry?.proven !== undefined || model.adopt };
  if (model.replicas !== undefined) {
    const choose = (taken: Placements): Placement =>
      placementFor(model, goal, views, { taken, placed: entry?.placed?.pods ?? [] });
    goal.placement = isForecast
      ? await site.placer.suppose({ baseModelName, name, replicas: model.replicas, choose })
      : choose(await site.placer.taken(baseModelName));
  }
  const plans = plan(goal, views, discovery);
  return {
    discovery,
    views,
    goal,
    plans,
    survey: { ...surveyOf(goal, plans), adapterService: adapterServiceOf(model, views) },
  };
}
