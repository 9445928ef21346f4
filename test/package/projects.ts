import { writeFileSync } from "node:fs";
import path from "node:path";

/** Where `npm run test:package` has put the tarballs and the projects. */
export const projects = process.env.PULUMI_DYNAMO_PROJECTS ?? "";
if (!projects) throw new Error('These tests need their projects installed: use "npm run test:package".');

export function projectWith(name: "tarball" | "git" | "pnpm", files: Record<string, string> = {}) {
  const cwd = path.join(projects, name);
  for (const [file, text] of Object.entries(files)) writeFileSync(path.join(cwd, file), text);
  return cwd;
}
