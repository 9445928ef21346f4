import { mkdirSync, symlinkSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { homedir } from "node:os";
import path from "node:path";
import { findProgram, pathFolders } from "../../sandbox/tools/find.ts";
import { sandbox } from "./cluster.ts";
import { createStack } from "./stack.ts";

const { version } = createRequire(import.meta.url)("@pulumi/docker/package.json");
const program = "pulumi-resource-docker";
const pluginFolder = (pulumiHome: string) => path.join(pulumiHome, "plugins", `resource-docker-v${version}`);

/** Undefined unless `pulumi plugin install resource docker` has been run, or the plugin is on PATH. */
export const realPlugin = findProgram(program, [
  pluginFolder(path.join(homedir(), ".pulumi")),
  ...pathFolders(),
]);

/** A Pulumi home whose only plugin is Docker's. With no `plugin` that is the stand-in. */
export function createPulumiHome(name: string, plugin?: string) {
  const home = path.join(sandbox, "pulumi-homes", name);
  const file = path.join(pluginFolder(home), program);
  mkdirSync(path.dirname(file), { recursive: true });
  if (plugin) symlinkSync(plugin, file);
  else writeFileSync(file, '#!/bin/sh\nexec node "$STAND_IN" "$@"\n', { mode: 0o755 });
  return home;
}

/** A stack whose Pulumi has no Kubernetes plugin and no kubeconfig. */
export function createDockerStack(name: string, host: string, plugin?: string, more = {}) {
  const home = createPulumiHome(name, plugin);
  const variables = {
    PULUMI_HOME: home,
    KUBECONFIG: path.join(home, "no-kubeconfig"),
    DOCKER_HOST: host,
    STAND_IN: path.join(import.meta.dirname, "docker-plugin.ts"),
    STAND_IN_VERSION: version,
    ...more,
  };
  return createStack(name, { variables });
}
