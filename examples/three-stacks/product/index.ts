// A product team: only its adapters. They find the platform's workers by the base model's name.
import * as pulumi from "@pulumi/pulumi";
import { DynamoModel, toStackOutputs } from "pulumi-dynamo";

const sql = new DynamoModel("sql", {
  namespace: "models",
  baseModelName: "Qwen/Qwen3-0.6B",
  modelType: "lora",
  source: { uri: new pulumi.Config().require("sqlSource") },
});

export const { models } = toStackOutputs({ models: { sql } });
