import { posix } from "node:path";
import type { Readable } from "node:stream";
import {
  type _Object,
  GetObjectCommand,
  paginateListObjectsV2,
  S3Client,
  S3ServiceException,
} from "@aws-sdk/client-s3";
import { isPermanentStatus } from "../errors.ts";
import {
  ChangedError,
  NoCredentialsError,
  PassingError,
  PermanentError,
  silenceMs,
  type Access,
  type SourceFile,
} from "./source.ts";
import { s3EndpointOf } from "./s3-endpoint.ts";
import { rangeOf, take } from "./span.ts";
import { explainCertificate } from "./web.ts";

const mostObjects = 100_000;

/** With no keys in `env`, AWS's own chain finds a workload identity. */
function newClient(env: NodeJS.ProcessEnv): S3Client {
  const endpoint = s3EndpointOf(env);
  if (endpoint !== undefined && !(/^https?:\/\//.test(endpoint) && URL.canParse(endpoint)))
    throw new PermanentError("The S3 endpoint isn't an http:// or https:// URL.");
  const accessKeyId = env.AWS_ACCESS_KEY_ID?.trim();
  const secretAccessKey = env.AWS_SECRET_ACCESS_KEY?.trim();
  const sessionToken = env.AWS_SESSION_TOKEN?.trim() || undefined;
  const agent = { keepAlive: false, proxyEnv: env };
  return new S3Client({
    endpoint,
    forcePathStyle: endpoint !== undefined && env.AWS_VIRTUAL_HOSTED_STYLE_REQUEST !== "true",
    region: env.AWS_REGION || env.AWS_DEFAULT_REGION || "us-east-1",
    followRegionRedirects: true,
    ...(accessKeyId && secretAccessKey && { credentials: { accessKeyId, secretAccessKey, sessionToken } }),
    // The caller retries, and also what breaks off half-way.
    maxAttempts: 1,
    requestHandler: {
      connectionTimeout: 10_000,
      socketTimeout: silenceMs,
      httpAgent: agent,
      httpsAgent: agent,
    },
  });
}

const clients = new Map<string, S3Client>();

/** A client keeps its credentials, which may have cost a login. */
function clientFor(env: NodeJS.ProcessEnv): S3Client {
  const key = JSON.stringify(Object.entries(env).filter(([name]) => /^AWS_|_PROXY$/i.test(name)));
  const client = clients.get(key) ?? newClient(env);
  clients.set(key, client);
  return client;
}

function explain(error: unknown): never {
  if (error instanceof Error && error.name === "CredentialsProviderError")
    throw new NoCredentialsError(
      `No S3 credentials: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or give the pod a workload identity. (${error.message})`,
    );
  if (!(error instanceof S3ServiceException)) explainCertificate(error);
  const status = error.$metadata.httpStatusCode ?? 500;
  if (status === 412) throw new ChangedError("An object changed while it was being read.");
  // Only the code: S3's message may quote the key, or the request's signature.
  const words = `S3 answered ${status} ${error.name}.`;
  const isPassing = !isPermanentStatus(status) || /ExpiredToken|RequestTimeout/.test(error.name);
  throw isPassing
    ? new PassingError(words)
    : new PermanentError(`${words} Check the source's URI and the credentials.`);
}

export async function listBucket(uri: string, { env, signal, depth }: Access): Promise<SourceFile[]> {
  const [, Bucket, key = ""] = /^s3:\/\/([\w.-]+)(?:\/(.*))?$/.exec(uri) ?? [];
  if (Bucket === undefined)
    throw new PermanentError("The source isn't a valid s3:// URI. Write s3://bucket/prefix.");
  const client = clientFor(env);

  const fileOf = ({ Key, Size, ETag }: _Object, path: string): SourceFile => ({
    path,
    size: Size,
    etag: ETag,
    async open(offset, abortSignal) {
      const Range = offset > 0 ? `bytes=${offset}-` : undefined;
      const command = new GetObjectCommand({ Bucket, Key, Range, IfMatch: ETag });
      const { Body, ContentRange } = await client.send(command, { abortSignal }).catch(explain);
      return { bytes: Body as Readable, start: ContentRange ? offset : 0 };
    },
    async read(span, abortSignal) {
      if (span.start >= (Size ?? Infinity)) return { bytes: Buffer.alloc(0), size: Size };
      const command = new GetObjectCommand({ Bucket, Key, Range: rangeOf(span), IfMatch: ETag });
      const { Body, ContentRange } = await client.send(command, { abortSignal }).catch(explain);
      return { bytes: await take(Body as Readable, ContentRange ? { ...span, start: 0 } : span), size: Size };
    },
  });

  const objectsUnder = async (Prefix: string): Promise<_Object[]> => {
    const objects: _Object[] = [];
    const query = { Bucket, Prefix, Delimiter: depth === 0 ? "/" : undefined };
    for await (const page of paginateListObjectsV2({ client }, query, { abortSignal: signal })) {
      objects.push(...(page.Contents ?? []));
      if (objects.length > mostObjects)
        throw new PermanentError(`The source has more than ${mostObjects} objects. Name a narrower prefix.`);
    }
    return objects;
  };

  // The slash keeps `v1` from taking in `v10`.
  const folder = key === "" || key.endsWith("/") ? key : `${key}/`;
  const files = (await objectsUnder(folder).catch(explain))
    .map((object) => fileOf(object, object.Key?.slice(folder.length) ?? ""))
    .filter(({ path }) => path !== "" && !path.endsWith("/"));
  if (files.length > 0 || folder === key) return files;
  const single = (await objectsUnder(key).catch(explain)).find(({ Key }) => Key === key);
  return single ? [fileOf(single, posix.basename(key))] : [];
}
