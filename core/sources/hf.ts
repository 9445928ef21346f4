import { z } from "zod";
import { parseJson } from "../json.ts";
import { AbsentError, type Access, PermanentError, type SourceFile } from "./source.ts";
import { hfUri } from "./uri.ts";
import { discard, excerptOf, get, opened, requireSuccess, type WebAnswer } from "./web.ts";

// A mirror may leave out sizes and hashes.
const repositorySchema = z.object({
  sha: z.string(),
  siblings: z.array(
    z.object({
      rfilename: z.string(),
      size: z.number().optional(),
      lfs: z.object({ sha256: z.string().optional() }).nullish(),
    }),
  ),
});

interface Repository {
  repo: string;
  revision?: string;
}

export function repositoryOf(uri: string): Repository {
  const [, repo, revision] = hfUri.exec(uri) ?? [];
  if (repo === undefined)
    throw new PermanentError(
      "The source isn't a valid hf:// URI. Write hf://org/repo or hf://org/repo@revision.",
    );
  return { repo, revision };
}

function describe({ statusCode, headers }: WebAnswer): string {
  const status = `Hugging Face answered ${statusCode}`;
  if (headers["x-error-code"] === "GatedRepo")
    return `${status}: the repository is gated. Accept its terms, and give that account's token as HF_TOKEN.`;
  if (![401, 403, 404].includes(statusCode)) return `${status}.`;
  return `${status}: the repository or revision doesn't exist, or it is private and needs a valid HF_TOKEN.`;
}

/** Every file is read at the one commit, however the branch moves meanwhile. */
export async function listRepository(
  { repo, revision = "main" }: Repository,
  { env, signal }: Access,
): Promise<{ commit: string; files: SourceFile[] }> {
  const endpoint = (env.HF_ENDPOINT || "https://huggingface.co").replace(/\/+$/, "");
  if (!/^https?:\/\//.test(endpoint) || !URL.canParse(endpoint))
    throw new PermanentError("HF_ENDPOINT isn't an http:// or https:// URL.");
  // A Secret made from a file often ends in a line break.
  const token = (env.HF_TOKEN || env.HUGGING_FACE_HUB_TOKEN)?.trim();
  const ask = async (path: string, signal: AbortSignal, offset?: number): Promise<WebAnswer> => {
    const answer = await get(new URL(endpoint + path), { signal, token, offset });
    if (answer.headers["x-error-code"] === "RevisionNotFound") {
      discard(answer);
      throw new AbsentError(
        `Hugging Face answered ${answer.statusCode}: the repository has no such revision.`,
      );
    }
    requireSuccess(answer, describe);
    return answer;
  };

  const { body } = await ask(
    `/api/models/${repo}/revision/${encodeURIComponent(revision)}?blobs=true`,
    signal,
  );
  const text = await body.text();
  const listing = repositorySchema.safeParse(parseJson(text)).data;
  if (!listing) throw new PermanentError("The answer isn't Hugging Face's. Check HF_ENDPOINT.");
  const files = listing.siblings.map(({ rfilename: path, size, lfs }): SourceFile => {
    const location = `/${repo}/resolve/${[listing.sha, ...path.split("/")].map(encodeURIComponent).join("/")}`;
    return {
      path,
      size,
      sha256: lfs?.sha256,
      open: async (offset, signal) => opened(await ask(location, signal, offset), offset),
      read: async (span, signal) =>
        excerptOf(await get(new URL(endpoint + location), { signal, token, span }), span, describe),
    };
  });
  return { commit: listing.sha, files };
}
