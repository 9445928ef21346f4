import { expect, it } from "vitest";
import { Listings } from "../../../agents/keeper/listings.ts";
import { WorkerError } from "../../../core/cluster/worker-errors.ts";
import { sleep } from "../../../core/time.ts";
import { onFakeClock } from "../../support/world.ts";

it("remembers a pod that stays silent as hung, until it is gone", () =>
  onFakeClock(async () => {
    const list = () => Promise.reject(new WorkerError("no answer", { unreachable: true }));
    const fleet = { hung: new Map(), list };
    const listings = new Listings(fleet, () => {});
    for (let second = 0; second < 20; second++) {
      listings.askDue([{ pod: "pod-0", start: "start-0", ready: true }]);
      await sleep(1000);
    }
    expect([...fleet.hung]).toEqual([["start-0", "no answer"]]);
    listings.askDue([]);
    expect([...fleet.hung]).toEqual([]);
  }));
