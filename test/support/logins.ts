import { readFileSync, writeFileSync } from "node:fs";
import { parse, stringify } from "yaml";
import { apply, kubectl } from "./cluster.ts";
import { examplesIn } from "./repository.ts";

export const roleInDocs = parse(examplesIn("docs/permissions.md", "yaml")[0]);

/** The token of a new ServiceAccount that has `rules`, as do the `others`. */
export async function accountToken(namespace: string, name: string, rules: object[], ...others: object[]) {
  const [apiVersion, metadata] = ["rbac.authorization.k8s.io/v1", { name, namespace }];
  const roleRef = { apiGroup: "rbac.authorization.k8s.io", kind: "Role", name };
  const subjects = [{ kind: "ServiceAccount", name, namespace }, ...others];
  await apply(
    { apiVersion: "v1", kind: "ServiceAccount", metadata },
    { apiVersion, kind: "Role", metadata, rules },
    { apiVersion, kind: "RoleBinding", metadata, roleRef, subjects },
  );
  return (await kubectl("create", "token", name, "-n", namespace)).trim();
}

/** Writes the sandbox's kubeconfig with another login. */
export function connectionAs(user: object, file: string) {
  const kubeconfig = parse(readFileSync(process.env.KUBECONFIG, "utf8"));
  kubeconfig.users[0].user = user;
  writeFileSync(file, stringify(kubeconfig));
  return { kubeconfig: file };
}
