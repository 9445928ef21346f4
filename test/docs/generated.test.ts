import { readFileSync } from "node:fs";
import { expect, it } from "vitest";
import { parse } from "yaml";
import { generatedDocs } from "../../build/docs.ts";
import { read, repositoryRoot } from "../support/repository.ts";
import { generic, nim, sglang } from "../support/server-specs.ts";
import { frontendService, lora, workerService } from "../support/simulated.ts";
import { validate } from "./schema.ts";

it("the schema and the reference are those that the code gives", async () => {
  for (const [file, text] of await generatedDocs(repositoryRoot))
    expect(readFileSync(file, "utf8") === text, `${file} is stale. Run npm run docs.`).toBe(true);
});

const withWorker = (fields) => ({
  "dynamo:graphs": {
    qwen: { services: { Frontend: frontendService, Worker: { ...workerService(), ...fields } } },
  },
});

it.each([
  parse(read("Pulumi.dev.yaml")).config,
  withWorker({ lora: { maxRank: 32 }, strategy: { maxSurge: 0 } }),
  { "dynamo:servers": { generic, nim, sglang: { ...sglang, gpu: 2, apiKey: { secure: "v1:abc" } } } },
  { "dynamo:models": { sql: lora({ secure: "v1:abc" }, { minReady: "50%", timeout: "1h30m" }) } },
  // As `pulumi config set` writes them.
  { "dynamo:createNamespace": "true", "dynamo:drainBudget": "2", "kubernetes:context": "prod" },
])("an editor accepts %j", (config) => {
  expect(validate({ config }) || validate.errors).toBe(true);
});

it.each([
  [{ "dynamo:graph": {} }, "/config"],
  [{ "dynamo:reach": "tunnel" }, "/config/dynamo:reach"],
  [withWorker({ replica: 2 }), "/config/dynamo:graphs/qwen/services/Worker"],
  [withWorker({ lora: { maxRank: "high" } }), "/config/dynamo:graphs/qwen/services/Worker/lora/maxRank"],
  [{ "dynamo:models": { sql: { modelType: "lora" } } }, "/config/dynamo:models/sql"],
  [{ "dynamo:models": { sql: lora("s3://a/b", { timeout: "soon" }) } }, "/config/dynamo:models/sql/timeout"],
  [{ "dynamo:servers": { one: { ...sglang, engine: "tgi" } } }, "/config/dynamo:servers/one/engine"],
])("an editor marks %j", (config, place) => {
  expect(validate({ config })).toBe(false);
  expect(validate.errors.map(({ instancePath }) => instancePath)).toContain(place);
});
