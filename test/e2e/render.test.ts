import { existsSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, describe, expect, it } from "vitest";
import { createNamespace } from "../support/by-hand.ts";
import { kubectl, start } from "../support/cluster.ts";
import { installStandInCrds } from "../support/stand-in-crds.ts";

const root = join(import.meta.dirname, "../..");
const published = join(root, "../shared/manifests");
const namespace = "rendered";

/** Manifests that name a namespace of their own name this one. */
const namedNamespace = "dynamo-cloud";
const refusals = {
  "vllm-disagg-planner.yaml": /Planner\.componentType: the planner needs Dynamo's operator/,
};

function render(args: string[], input = "") {
  return start(process.execPath, [join(root, "dist/cli.js"), "render", "-n", namespace, ...args], {
    input,
  }).done;
}

function accepted({ code, output, stdout }) {
  expect(code, output).toBe(0);
  return dryRun(stdout);
}

async function dryRun(input: string) {
  const flags = ["--dry-run=server", "--validate=strict", "-o", "json", "-f", "-"];
  const applied = await start("kubectl", ["apply", ...flags], { input }).done;
  expect(applied.code, applied.output).toBe(0);
  const result = JSON.parse(applied.stdout);
  return result.items ?? [result];
}

/** The stand-in for a LeaderWorkerSet takes any spec, so its pods are judged on their own. */
function podsOfGroups(objects) {
  return objects
    .filter(({ kind }) => kind === "LeaderWorkerSet")
    .flatMap(({ metadata, spec }) =>
      ["leader", "worker"].map((role) => ({
        apiVersion: "v1",
        kind: "PodTemplate",
        metadata: { name: `${metadata.name}-${role}`, namespace },
        template: spec.leaderWorkerTemplate[`${role}Template`],
      })),
    );
}

beforeAll(async () => {
  await Promise.all([
    createNamespace(namespace),
    installStandInCrds(),
    kubectl("create", "namespace", namedNamespace),
  ]);
});

it("gives kubectl the text that was written", async () => {
  const texts = [
    "yes",
    "0755",
    "0o17",
    "1e3",
    "1_000",
    "1:30",
    "2026-01-01",
    "~",
    "<<",
    "\ta\n b\n",
    "a\u0085b\u2028c\u007f",
  ];
  const data = Object.fromEntries(texts.map((text, index) => [`k${index}`, text]));
  const input = JSON.stringify({ apiVersion: "v1", kind: "ConfigMap", metadata: { name: "texts" }, data });
  const [object] = await accepted(await render(["-"], input));
  expect(object.data).toEqual(data);
});

describe.skipIf(!existsSync(published))("the published manifests in ../shared/manifests", () => {
  const files = existsSync(published) ? readdirSync(published).filter((name) => name.endsWith(".yaml")) : [];

  it("are there", () => expect(files).toEqual(expect.arrayContaining(Object.keys(refusals))));

  it.concurrent.each(files)("%s renders to objects that the API server accepts", async (name) => {
    const path = join(published, name);
    const plain = await render([path]);
    if (name in refusals)
      expect(plain).toMatchObject({ code: 1, stdout: "", output: expect.stringMatching(refusals[name]) });
    const objects = await accepted(name in refusals ? await render([path, "--operator"]) : plain);
    expect(objects.map(({ kind }) => kind)).toContainEqual(
      expect.stringMatching(name in refusals ? /^DynamoGraphDeployment$/ : /^(Deployment|DynamoModel)$/),
    );
    const items = podsOfGroups(objects);
    expect(items.length > 0).toBe(name.includes("multinode"));
    if (items.length > 0) await dryRun(JSON.stringify({ apiVersion: "v1", kind: "List", items }));
  });
});
