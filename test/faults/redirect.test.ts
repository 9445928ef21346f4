import { expect, it, onTestFinished } from "vitest";
import { eventually } from "../support/cluster.ts";
import { frontendService, heldBy, lora, workerService, workersOf } from "../support/simulated.ts";
import { createStack } from "../support/stack.ts";

it("a load that was answered with a redirect is still the stack's to unload", async () => {
  const stack = await createStack("redirected");
  onTestFinished(() => stack.discard());
  const graphs = {
    qwen: { services: { Frontend: frontendService, Worker: workerService({ replicas: 1 }) } },
  };
  stack.configure({ graphs });
  await stack.up();
  const [worker] = await workersOf(stack);

  await worker.setFaults({ loadMs: 4000 });
  stack.configure({ graphs, models: { sql: lora("s3://adapters/sql") } });
  const running = stack.begin("up");
  await eventually(worker.changes).toEqual(["POST sql"]);
  await worker.setFaults({ spoil: { how: "redirect" } });
  expect((await running.done).output).toContain("answered 307");

  await worker.setFaults({});
  await stack.up();
  stack.configure({ graphs });
  await stack.up();
  expect(await heldBy(stack)).toEqual([{}]);
});
