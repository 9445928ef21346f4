// An application: it reads where to send requests, under which name, and how many pods hold the adapter.
import * as k8s from "@pulumi/kubernetes";
import * as pulumi from "@pulumi/pulumi";
import { readStackOutputs, type StackOutputsReader } from "pulumi-dynamo";

const outputsOf = (project: string): StackOutputsReader =>
  readStackOutputs(new pulumi.StackReference(`${pulumi.getOrganization()}/${project}/${pulumi.getStack()}`));

const url = outputsOf("platform").url("qwen");
const sql = outputsOf("product").model(new pulumi.Config().get("model") ?? "sql");

new k8s.core.v1.ConfigMap("llm", {
  metadata: { name: "llm" },
  data: { OPENAI_BASE_URL: url, MODEL: sql.servedName },
});

export const readyPods = sql.readyEndpoints;
