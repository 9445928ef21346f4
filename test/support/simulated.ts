import { expect } from "vitest";
import { simulatorImage } from "../../sandbox/images/names.ts";
import type { TestStack } from "./stack.ts";

export { simulatorImage };
export const base = "Qwen/Qwen3-0.6B";
/** Two names whose SHA-256 starts with the same eight digits. */
export const collidingBases = ["acme/model-38045", "acme/model-57584"];

export function workerService({ model = base, replicas = 2, env = {}, args = ["--enable-lora"] } = {}) {
  return {
    componentType: "worker",
    replicas,
    modelRef: { name: model },
    resources: { limits: { gpu: "1" } },
    envs: Object.entries({ DYN_LORA_ENABLED: "true", ...env }).map(([name, value]) => ({ name, value })),
    extraPodSpec: {
      mainContainer: {
        image: simulatorImage,
        command: ["python3", "-m", "dynamo.vllm"],
        args: ["--model", model, ...args],
      },
    },
  };
}

export const frontendService = {
  componentType: "frontend",
  extraPodSpec: { mainContainer: { image: simulatorImage } },
};

export function lora(uri: string, settings = {}) {
  return { baseModelName: base, modelType: "lora", source: { uri }, ...settings };
}

/** A simulated worker at `url`, by its own controls and its LoRA routes. */
export function simulatedWorker(url: string, name = url) {
  async function call(method: string, path: string, body?: object) {
    const headers = { "content-type": "application/json", connection: "close" };
    const response = await fetch(url + path, { method, headers, body: JSON.stringify(body) });
    const text = await response.text();
    expect(response.status, text).toBeLessThan(300);
    return text;
  }
  const state = async () => JSON.parse(await call("GET", "/sim/state"));
  return {
    name,
    state,
    /** For each name, the source whose weights would really answer. */
    adapters: async () => (await state()).adapters,
    calls: async () => (await state()).calls,
    /** The loads and unloads so far, as "POST name" and "DELETE name". */
    changes: async () =>
      (await state()).calls
        .filter(({ method }) => method !== "GET")
        .map(({ method, name }) => `${method} ${name}`),
    setFaults: (faults: object) => call("POST", "/sim/faults", faults),
    crash: () => call("POST", "/sim/exit", {}),
    loadByHand: (name: string, uri: string) =>
      call("POST", "/v1/loras", { lora_name: name, source: { uri } }),
    unloadByHand: (name: string) => call("DELETE", `/v1/loras/${encodeURIComponent(name)}`),
  };
}

export async function workersOf(stack: TestStack, selector = "nvidia.com/dynamo-component-type=worker") {
  const pods = await stack.pods(selector);
  return pods.map((pod) => simulatedWorker(`http://${pod.status.podIP}:9090`, pod.metadata.name));
}

/** A completion's text, or the status of a refusal. */
export async function askFrontend(stack: TestStack, service: string, model: string) {
  const response = await fetch(`http://${await stack.addressOf(service)}:8000/v1/completions`, {
    method: "POST",
    headers: { "content-type": "application/json" },
    body: JSON.stringify({ model, prompt: "Hello" }),
  });
  return response.ok ? (await response.json()).choices[0].text : response.status;
}

/** What each worker pod of the stack's namespace holds. */
export async function heldBy(stack: TestStack, selector?: string) {
  return Promise.all((await workersOf(stack, selector)).map((worker) => worker.adapters()));
}
