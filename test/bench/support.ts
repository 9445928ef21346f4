import { cpus } from "node:os";
import { frontendService, workerService } from "../support/simulated.ts";

export const loadMs = 100;

export const graphOf = (model: string, replicas: number, env = {}) => ({
  services: {
    Frontend: frontendService,
    Worker: workerService({ model, replicas, env: { SIM_LOAD_MS: `${loadMs}`, ...env } }),
  },
});

export const namesOf = (prefix: string, count: number) =>
  Array.from({ length: count }, (_, index) => `${prefix}-${index}`);

export const median = (values: number[]) => values.toSorted((a, b) => a - b)[Math.floor(values.length / 2)];

export async function secondsFor(work: () => Promise<unknown>) {
  const start = performance.now();
  await work();
  return Math.round((performance.now() - start) / 100) / 10;
}

export function printFigures(rows: object) {
  console.log(`Node ${process.version}, ${cpus().length} × ${cpus()[0].model}`);
  console.table(rows);
}
