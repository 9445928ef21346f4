// One file and one story, because the real workers take minutes to start. The tests run in order.
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { graph } from "./graph.ts";
import { cachedTokens } from "./prefix-cache.ts";
import {
  baseModel,
  complete,
  type ContractTarget,
  frontendDelay,
  modelNotFound,
  sourceOf,
  testWorkerContract,
} from "../sandbox/worker-contract.ts";
import { eventually, kubectl } from "../support/cluster.ts";
import { findProcess, isReady } from "../support/keeper.ts";
import { procFile } from "../support/proc.ts";
import { createStack, type TestStack } from "../support/stack.ts";
import { answersIn, underTraffic } from "../support/traffic.ts";

const prompt = "The capital of France is";

let stack: TestStack;
let frontendUrl: string;
let workerUrls: string[];

async function podUrls(service: string, port: number) {
  const pods = await stack.pods(`nvidia.com/dynamo-component=${service}`);
  return pods.map((pod) => `http://${pod.status.podIP}:${port}`);
}

const loraFrom = (adapter: string, settings = {}) => ({
  baseModelName: baseModel,
  modelType: "lora",
  source: { uri: sourceOf(adapter) },
  ...settings,
});

function configureAdapter(adapter?: string, settings = {}, others = {}) {
  stack.configure({
    graphs: { g: graph },
    models: { fruit: adapter && loraFrom(adapter, settings), ...others },
    drainTime: undefined,
    keeper: undefined,
  });
}

/** The distinct words of a long answer, which a drain has to let run to its end. */
async function streamFrom(model: string) {
  const body = { model, prompt, max_tokens: 24, temperature: 0, stream: true };
  const request = {
    method: "POST",
    headers: { "content-type": "application/json" },
    body: JSON.stringify(body),
  };
  const response = await fetch(`${frontendUrl}/v1/completions`, request);
  const text = await response.text();
  const choices = [...text.matchAll(/^data: (\{.*)$/gm)].flatMap(
    ([, json]) => JSON.parse(json).choices ?? [],
  );
  if (choices.at(-1)?.finish_reason !== "length") return `${response.status} ${text.slice(-200)}`;
  return [
    ...new Set(
      choices
        .map(({ text }) => text)
        .join("")
        .match(/ \w+/g),
    ),
  ].join();
}

/** Three clients ask for each name without pause: two for one token, and one for long answers. */
async function whileAsking<T>(names: string[], work: () => Promise<T>) {
  const short = (name: string) => () =>
    complete(frontendUrl, name).then(({ text, body }) => text ?? JSON.stringify(body));
  const clients = names.flatMap((name) => [short(name), short(name), () => streamFrom(name)]);
  const { result, heard } = await underTraffic(clients, work);
  return { result, answers: names.map((_, index) => answersIn(...heard.slice(3 * index, 3 * index + 3))) };
}

/** The frontend takes the workers in turn, so four requests hear each of them twice. */
async function expectBothWorkersToSay(model: string, word: string) {
  const ask = async () => {
    const answers = [];
    for (let request = 0; request < 4; request++) answers.push(await complete(frontendUrl, model));
    return {
      texts: answers.map(({ status, text }) => text ?? status),
      workers: new Set(answers.map(({ worker }) => worker)).size,
    };
  };
  await expect.poll(ask, frontendDelay).toEqual({ texts: Array(4).fill(` ${word}`), workers: 2 });
}

async function callBothWorkers(method: string, path: string, body?: object) {
  const request = { method, headers: { "content-type": "application/json" }, body: JSON.stringify(body) };
  const responses = await Promise.all(workerUrls.map((url) => fetch(url + path, request)));
  expect(responses.map(({ status }) => status)).toEqual([200, 200]);
  return Promise.all(responses.map((response) => response.json()));
}

async function namesOnWorkers() {
  return (await callBothWorkers("GET", "/v1/loras")).map(({ loras }) => Object.keys(loras).sort());
}

async function expectBothWorkersToList(...names: string[]) {
  expect(await namesOnWorkers()).toEqual([names, names]);
}

async function expectOutputsFor(adapter: string, { rolledBack = false } = {}) {
  expect(await stack.outputs()).toMatchObject({
    models: {
      fruit: {
        source: sourceOf(adapter),
        servedName: "fruit",
        ready: !rolledBack,
        readyEndpoints: 2,
        desiredEndpoints: 2,
        totalEndpoints: 2,
      },
    },
    readyEndpoints: 2,
    totalEndpoints: 2,
  });
}

beforeAll(async () => {
  stack = await createStack("engines");
  configureAdapter(undefined);
  await stack.up();
  [frontendUrl] = await podUrls("Frontend", 8000);
  workerUrls = await podUrls("Worker", 9090);
});

afterAll(() => stack?.discard());

test("up brings NVIDIA's frontend and two workers to serve the base model", async () => {
  expect(await stack.outputs()).toMatchObject({ workers: { g: { ready: 2, total: 2 } } });
  await expectBothWorkersToSay(baseModel, "Paris");
});

describe("a real worker answers as the simulator does", () => {
  testWorkerContract((): ContractTarget => ({ frontendUrl, workerUrl: workerUrls[0] }));
});

describe("an adapter on real workers", () => {
  beforeAll(async () => {
    await callBothWorkers("POST", "/v1/loras", { lora_name: "by-hand", source: { uri: sourceOf("apple") } });
  });

  test("answers once it is declared", async () => {
    expect(await complete(frontendUrl, "fruit")).toEqual(modelNotFound);
    configureAdapter("apple");
    await stack.up();
    await expectBothWorkersToSay("fruit", "apple");
    await expectBothWorkersToSay(baseModel, "Paris");
    await expectOutputsFor("apple");
  });

  test("answers the requests that a worker had not begun when it was drained", async () => {
    const [{ metadata }] = await stack.pods("nvidia.com/dynamo-component=Worker");
    const label = (value: string) =>
      kubectl(
        "label",
        "-n",
        stack.namespace,
        "pod",
        metadata.name,
        `pulumi-dynamo/traffic=${value}`,
        "--overwrite",
      );
    const logOfFrontend = () => kubectl("logs", "-n", stack.namespace, "deployment/g-frontend");
    const pid = findProcess(
      (pid) =>
        procFile(pid, "cmdline").includes("dynamo.vllm") &&
        procFile(pid, "environ").includes(`POD_NAME=${metadata.name}\0`),
    );

    process.kill(pid, "SIGSTOP");
    const requests = [1, 2, 3, 4].map(() => complete(frontendUrl, "fruit"));
    const answers = Promise.all(requests);
    try {
      // The workers take turns, so by the other's first answer this one has its share.
      await Promise.race(requests);
      await label("draining");
      await eventually(logOfFrontend).toContain("Cancelled stream registrations for removed instance");
    } finally {
      process.kill(pid, "SIGCONT");
      await answers.finally(() => label("true"));
    }
    expect((await answers).map(({ text, status }) => text ?? status)).toEqual(Array(4).fill(" apple"));
    await expectBothWorkersToSay("fruit", "apple");
  });

  test("is swapped four times under traffic, with no failed request and only the new answer afterwards", async () => {
    const cached = async () => [
      await cachedTokens(frontendUrl, "fruit"),
      await cachedTokens(frontendUrl, "fruit"),
    ];
    await cached();
    expect(await cached()).toEqual([128, 128]);
    for (const [index, word] of ["banana", "apple", "banana", "apple"].entries()) {
      configureAdapter(word, word === "apple" ? { verify: { prompt, expect: word, maxTokens: 2 } } : {});
      const { answers } = await whileAsking(["fruit"], () => stack.up());
      expect(answers).toEqual([[" apple", " banana"]]);
      const next = await Promise.all([1, 2, 3, 4].map(() => complete(frontendUrl, "fruit")));
      expect(next.map(({ text }) => text)).toEqual(Array(4).fill(` ${word}`));
      await expectBothWorkersToSay("fruit", word);
      await expectOutputsFor(word);
      if (index === 0) expect(await cached(), "report 13").toEqual([0, 0]);
    }
    await expectBothWorkersToList("by-hand", "fruit");
  });

  test("fails no request beside an adapter that one worker holds, nor for that one", async () => {
    await callBothWorkers("DELETE", "/v1/loras/by-hand");
    const lone = loraFrom("apple", { replicas: 1, verify: { prompt, maxTokens: 2 } });
    configureAdapter("apple", {}, { lone });
    await stack.up();
    const before = await namesOnWorkers();
    expect(before.toSorted()).toEqual([["fruit"], ["fruit", "lone"]]);

    configureAdapter("banana", {}, { lone });
    const { answers } = await whileAsking(["fruit", "lone"], () => stack.up());
    expect(answers).toEqual([[" apple", " banana"], [" apple"]]);
    expect(await namesOnWorkers()).toEqual(before);
  });

  test("keeps its answer, and fails no request, when a new source has the wrong width or fails verify", async () => {
    const badChanges = [
      ["wrong-width", {}, "The size of tensor a (576) must match"],
      [
        "apple",
        { verify: { prompt, expect: "cherry", maxTokens: 2 } },
        '" apple apple" lacks the expected text',
      ],
    ] as const;
    for (const [adapter, settings, cause] of badChanges) {
      configureAdapter(adapter, settings);
      const { result, answers } = await whileAsking(["fruit"], () => stack.run("up"));
      expect(result.code, result.output).not.toBe(0);
      expect(result.output).toContain(cause);
      expect(answers).toEqual([[" banana"]]);
      await expectBothWorkersToSay("fruit", "banana");
      await expectOutputsFor("banana", { rolledBack: true });
    }
    expect((await namesOnWorkers()).flat().filter((name) => name !== "lone")).toEqual(["fruit", "fruit"]);
  });

  test("is put back by the keeper on a worker that restarts, before that pod is ready", async () => {
    const podNow = async () => (await stack.pods("nvidia.com/dynamo-component=Worker"))[0];
    const restarts = ({ status }) =>
      status.containerStatuses.find(({ name }) => name === "main").restartCount;
    await kubectl(
      "exec",
      "-n",
      stack.namespace,
      (await podNow()).metadata.name,
      "-c",
      "main",
      "--",
      "kill",
      "1",
    );
    const isBack = () => podNow().then((pod) => restarts(pod) === 1 && isReady(pod));
    await expect.poll(isBack, { timeout: 600_000, interval: 500 }).toBe(true);

    expect((await namesOnWorkers())[0]).toContain("fruit");
    const gateLog = await kubectl(
      "logs",
      "-n",
      stack.namespace,
      (await podNow()).metadata.name,
      "-c",
      "warm",
    );
    expect(gateLog).toMatch(/Closed: the engine has stopped.\nOpen: the keeper says so.\n$/);
    await expectBothWorkersToSay("fruit", "banana");
  });

  test("is not found once it is removed", async () => {
    configureAdapter(undefined);
    await stack.up();
    await expect.poll(() => complete(frontendUrl, "fruit"), frontendDelay).toEqual(modelNotFound);
    await expectBothWorkersToList();
    await expectBothWorkersToSay(baseModel, "Paris");
    const { models, readyEndpoints, totalEndpoints } = await stack.outputs();
    expect({ models, readyEndpoints, totalEndpoints }).toEqual({
      models: {},
      readyEndpoints: 0,
      totalEndpoints: 0,
    });
  });
});
