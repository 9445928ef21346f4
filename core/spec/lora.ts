import { z } from "zod";
import type { FlagEngine, OwnFlags, WantedFlags } from "./engine-flags.ts";
import type { Path, Problem } from "./problems.ts";

/** The settings under `lora` that become the engine's own, in a model server and in a graph's worker. */
export const loraLimits = {
  /**
   * The highest rank. For vLLM it is rounded up to one that it takes, at most 512.
   * @default 16, or a NIM's own
   */
  maxRank: z.int().min(1).optional(),
  /** Adapters on the GPU at one time. @default the engine's */
  maxLoras: z.int().min(1).optional(),
  /** Adapters in host memory. Not for SGLang. @default the engine's */
  maxCpuLoras: z.int().min(1).optional(),
  /** For SGLang: the modules that adapters may change. @default ["all"] */
  targetModules: z
    .array(z.string().regex(/^\w[\w.]*$/, "must be the name of a module, such as q_proj."))
    .min(1)
    .optional(),
};
export type LoraLimits = z.output<z.ZodObject<typeof loraLimits>>;

/** vLLM's default. SGLang has none, and gets the same. */
const defaultRank = 16;
const vllmRanks = [1, 8, 16, 32, 64, 128, 256, 320, 512];
export const highestVllmRank = Math.max(...vllmRanks);

export function rankFor(engine: FlagEngine, { maxRank = defaultRank }: LoraLimits): number {
  return (engine === "vllm" ? vllmRanks.find((rank) => rank >= maxRank) : undefined) ?? maxRank;
}

export function loraFlags(engine: FlagEngine, lora: LoraLimits): WantedFlags {
  const count = (value: number | undefined): string[] | false => value !== undefined && [String(value)];
  return {
    enableLora: true,
    maxRank: count(rankFor(engine, lora)),
    maxLoras: count(lora.maxLoras),
    ...(engine === "vllm"
      ? { maxCpuLoras: count(lora.maxCpuLoras) }
      : { targetModules: lora.targetModules ?? ["all"] }),
  };
}

/** What the engine would refuse at its start, or at every load. `path` is that of `lora`. */
export function loraFaults(engine: FlagEngine, lora: LoraLimits, own: OwnFlags, path: Path): Problem[] {
  const fault = (isAtFault: boolean, message: string, ...key: string[]): Problem[] =>
    isAtFault ? [{ path: [...path, ...key], message }] : [];
  const turnedOff = fault(
    own.isOff("enableLora"),
    "the command has --no-enable-lora. Remove one of the two.",
  );
  if (engine === "sglang") {
    return [
      ...turnedOff,
      ...fault(
        Number(own.value("dataSize")) > 1,
        "SGLang loads no adapter while it runs with a data-parallel size over 1. Use replicas instead.",
      ),
      ...fault(
        lora.maxCpuLoras !== undefined,
        "doesn't apply to SGLang, which drops adapters beyond such a limit without a word. Remove it.",
        "maxCpuLoras",
      ),
      ...fault(
        own.has("maxCpuLoras"),
        "SGLang drops adapters beyond --max-loaded-loras without a word. Remove the flag.",
      ),
      ...fault(
        lora.targetModules?.includes("all") === true && lora.targetModules.length > 1,
        '"all" must stand alone.',
        "targetModules",
      ),
    ];
  }
  const slots = Number(own.value("maxLoras") ?? lora.maxLoras ?? 1);
  const ownRank = own.value("maxRank");
  return [
    ...turnedOff,
    ...fault(
      rankFor(engine, lora) > highestVllmRank,
      `vLLM takes no rank over ${highestVllmRank}.`,
      "maxRank",
    ),
    ...fault(
      ownRank !== undefined && !vllmRanks.includes(Number(ownRank)),
      `vLLM's --max-lora-rank must be one of ${vllmRanks.join(", ")}. Remove the flag; lora.maxRank is rounded up.`,
    ),
    ...fault(
      Number(own.value("maxCpuLoras") ?? lora.maxCpuLoras) < slots,
      "vLLM won't start with fewer adapters in host memory than on the GPU. Raise it to maxLoras or more.",
      "maxCpuLoras",
    ),
  ];
}
