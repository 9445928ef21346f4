import { build } from "esbuild";
import { sandboxFile } from "../support/paths.ts";

/** The simulator as the text of one script. As an ES module it would load all of `node:http`, and start more slowly. */
export async function bundleSimulator(): Promise<string> {
  const { outputFiles } = await build({
    entryPoints: [sandboxFile("simulator/main.ts")],
    bundle: true,
    write: false,
    platform: "node",
    format: "cjs",
    target: "node22",
    logLevel: "silent",
  });
  return outputFiles.map((file) => file.text).join("");
}
