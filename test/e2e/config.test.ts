import { readFileSync, writeFileSync } from "node:fs";
import path from "node:path";
import { describe, expect, it, onTestFinished } from "vitest";
import { parse, stringify } from "yaml";
import { getAll, kubectl } from "../support/cluster.ts";
import { heldBy, lora, workerService } from "../support/simulated.ts";
import { repositoryRoot } from "../support/repository.ts";
import { createStack } from "../support/stack.ts";

describe("stack config", () => {
  it("is refused at preview with every fault at once, and no stack trace", async () => {
    const stack = await createStack("bad-config");
    stack.configure({
      graph: {},
      graphs: { qwen: { services: { Worker: { ...workerService(), replica: 2 } } } },
      models: {
        untyped: { ...lora("s3://a/untyped"), modelType: undefined },
        cloud: lora("gs://a/b"),
        orphan: lora("s3://a/orphan", { baseModelName: "Qwen/Qwen3-0.6b" }),
        twin: lora("s3://a/twin", { modelName: "cloud" }),
      },
    });
    const { code, output } = await stack.run("preview");

    expect(code).not.toBe(0);
    for (const line of [
      "6 problems",
      'dynamo:graph: unknown key. Did you mean "graphs"?',
      'dynamo:graphs.qwen.services.Worker.replica: unknown key. Did you mean "replicas"?',
      "dynamo:models.untyped.source: only a lora is loaded, and this model's type is base. Set modelType: lora",
      `dynamo:models.cloud.source.uri: workers can't load from the scheme "gs://"`,
      'dynamo:models.twin.modelName: "cloud" is also the name of dynamo:models.cloud',
      'dynamo:models.orphan.baseModelName: nothing in this stack or in namespace "bad-config" serves "Qwen/Qwen3-0.6b". The nearest served one is "Qwen/Qwen3-0.6B"',
    ]) {
      expect(output).toContain(line);
    }
    expect(output).not.toMatch(/^\s+at /m);
  });

  it("that a first up refuses leaves nothing in the cluster, and nothing that a destroy can't remove", async () => {
    const stack = await createStack("refused-up");
    stack.configure({ models: { cloud: lora("gs://a/b") } });
    const { code, output } = await stack.run("up");
    expect(code).not.toBe(0);
    expect(output).toContain("dynamo:models.cloud.source.uri");
    expect(await kubectl("get", "namespace", stack.namespace, "--ignore-not-found")).toBe("");

    await stack.destroy();
    expect(JSON.parse(await stack.exportState()).deployment.resources ?? []).toEqual([]);
  });

  it("of the dev stack works as it is, with the simulator standing in for NVIDIA's image", async () => {
    const stack = await createStack("serving");
    onTestFinished(() => stack.discard());
    stack.configure(parse(readFileSync(path.join(repositoryRoot, "Pulumi.dev.yaml"), "utf8")).config);
    await stack.up();
    expect(await heldBy(stack)).toEqual(
      Array(2).fill({ recovery: "hf://codelion/Qwen3-0.6B-accuracy-recovery-lora" }),
    );

    // A kubeconfig that has come to point elsewhere must not pass for a cluster from which everything is gone.
    const kubeconfig = parse(readFileSync(process.env.KUBECONFIG, "utf8"));
    const { cluster } = kubeconfig.clusters[0];
    Object.assign(cluster, {
      server: cluster.server.replace("127.0.0.1", "localhost"),
      "tls-server-name": "kubernetes",
    });
    const elsewhere = path.join(stack.folder, "elsewhere");
    writeFileSync(elsewhere, stringify(kubeconfig));
    await kubectl("delete", "dm", "recovery", "-n", stack.namespace);
    const { code, output } = await stack.begin("destroy", [], { KUBECONFIG: elsewhere }).done;
    expect(code).not.toBe(0);
    expect(output).toMatch(
      /model recovery: It was deployed to https:\/\/127.0.0.1:\d+, but the kubeconfig now points at https:\/\/localhost/,
    );
  });

  it("keeps its secrets out of state, outputs, logs and events, and picks the cluster for the rollout too", async () => {
    const stack = await createStack("secrets");
    onTestFinished(() => stack.discard());
    const kubeconfig = readFileSync(process.env.KUBECONFIG, "utf8");
    const secrets = [parse(kubeconfig).users[0].user.token, "hf_hunter2", "hidden-folder"];
    const graphs = {
      qwen: { services: { Worker: workerService({ replicas: 1, env: { HF_TOKEN: "unset" } }) } },
    };
    stack.configure({ graphs, models: { sql: lora("s3://unset") }, reach: "direct" });
    await stack.setSecret("kubernetes:kubeconfig", kubeconfig);
    await stack.setSecret("dynamo:graphs.qwen.services.Worker.envs[1].value", "hf_hunter2");
    await stack.setSecret("dynamo:models.sql.source.uri", "file:///hidden-folder/v1");
    const noAmbientCluster = { KUBECONFIG: path.join(stack.folder, "nothing") };

    const first = await stack.begin("up", ["--diff"], noAmbientCluster).done;
    expect(first.code, first.output).toBe(0);
    const stateAfterSuccess = await stack.exportState();
    expect(await stack.outputs()).toMatchObject({
      readyEndpoints: 1,
      workers: { qwen: { ready: 1 } },
      models: { sql: { source: "[secret]", readyEndpoints: 1 } },
    });

    await stack.setSecret("dynamo:models.sql.source.uri", "file:///hidden-folder/missing");
    const second = await stack.begin("up", ["--diff"], noAmbientCluster).done;
    expect(second.output).toMatch(/Local LoRA not found: \[secret\].*\s+Rolled back/);
    expect(await heldBy(stack)).toEqual([{ sql: "file:///hidden-folder/v1" }]);

    const [model] = await getAll(stack.namespace, "dm");
    const inCluster = JSON.stringify([await getAll(stack.namespace, "events"), model.metadata, model.status]);
    const seen = {
      first: first.output,
      second: second.output,
      stateAfterSuccess,
      state: await stack.exportState(),
      inCluster,
    };
    for (const [where, text] of Object.entries(seen)) {
      for (const secret of secrets) expect(text.includes(secret), `${secret} in ${where}`).toBe(false);
    }
  });
});
