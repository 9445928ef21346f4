// A stand-in for Pulumi's Docker provider, run as its plugin. It makes what is declared on the daemon at
// DOCKER_HOST, and replaces it on any change. It pulls no image, and hands out no GPU.
import { isDeepStrictEqual } from "node:util";
import * as pulumi from "@pulumi/pulumi";
import { pack } from "tar-stream";
import { Agent } from "undici";

const daemon = new Agent({ connect: { socketPath: process.env.DOCKER_HOST.replace("unix://", "") } });

async function call(method: string, path: string, body?: object) {
  const isJson = body !== undefined && !Buffer.isBuffer(body);
  const answer = await daemon.request({
    origin: "http://docker",
    method,
    path,
    headers: isJson ? { "content-type": "application/json" } : {},
    body: isJson ? JSON.stringify(body) : body,
  });
  const text = await answer.body.text();
  if (answer.statusCode === 404 && method !== "POST") return undefined;
  if (answer.statusCode >= 400) throw new Error(`${method} ${path}: ${text}`);
  return text ? JSON.parse(text) : {};
}

function reveal(value) {
  if (pulumi.runtime.isRpcSecret(value)) return reveal(value.value);
  if (Array.isArray(value)) return value.map(reveal);
  if (typeof value !== "object" || value === null) return value;
  return Object.fromEntries(Object.entries(value).map(([key, field]) => [key, reveal(field)]));
}

function refuseOthers(rest: object) {
  if (Object.keys(rest).length > 0)
    throw new Error(`The stand-in doesn't know ${Object.keys(rest).join(", ")}.`);
}

const labelMap = (labels = []) => Object.fromEntries(labels.map(({ label, value }) => [label, value]));
const bytes = (megabytes) => megabytes && megabytes * 1024 ** 2;

async function createContainer(inputs) {
  const { name, image, entrypoints, command, envs, user, labels, stopTimeout, start, ...host } = inputs;
  const {
    mounts = [],
    ports = [],
    uploads = [],
    networkMode,
    restart,
    shmSize,
    memory,
    memorySwap,
    ...more
  } = host;
  const { cpuPeriod, cpuQuota, deviceRequests, mustRun, destroyGraceSeconds, ...rest } = more;
  refuseOthers(rest);
  const byPort = (valueOf) =>
    Object.fromEntries(ports.map((port) => [`${port.internal}/tcp`, valueOf(port)]));
  const { Id } = await call("POST", `/containers/create?name=${name}`, {
    Image: image,
    Entrypoint: entrypoints,
    Cmd: command,
    Env: envs,
    User: user,
    Labels: labelMap(labels),
    StopTimeout: stopTimeout,
    ExposedPorts: byPort(() => ({})),
    HostConfig: {
      NetworkMode: networkMode,
      RestartPolicy: { Name: restart },
      PortBindings: byPort(({ ip, external = "" }) => [{ HostIp: ip, HostPort: String(external) }]),
      Mounts: mounts.map(({ type, source, target, readOnly }) => ({
        Type: type,
        Source: source,
        Target: target,
        ReadOnly: readOnly,
      })),
      ShmSize: bytes(shmSize),
      Memory: bytes(memory),
      MemorySwap: bytes(memorySwap),
      CpuPeriod: cpuPeriod,
      CpuQuota: cpuQuota,
    },
  });
  for (const { file, content, contentBase64 } of uploads) {
    const archive = pack();
    archive.entry({ name: file, mode: 0o644 }, content ?? Buffer.from(contentBase64, "base64"));
    archive.finalize();
    await call("PUT", `/containers/${Id}/archive?path=/`, Buffer.concat(await Array.fromAsync(archive)));
  }
  if (start) await call("POST", `/containers/${Id}/start`);
  return { id: Id };
}

const kinds = {
  Container: {
    create: createContainer,
    find: (id) => call("GET", `/containers/${id}/json`),
    async remove(id, { destroyGraceSeconds }) {
      if (destroyGraceSeconds) await call("POST", `/containers/${id}/stop?t=${destroyGraceSeconds}`);
      await call("DELETE", `/containers/${id}?force=1`);
    },
  },
  Network: {
    create: async ({ name, labels }) => ({
      id: (
        await call("POST", "/networks/create", { Name: name, Labels: labelMap(labels), CheckDuplicate: true })
      ).Id,
    }),
    find: (id) => call("GET", `/networks/${id}`),
    remove: (id) => call("DELETE", `/networks/${id}`),
  },
  Volume: {
    create: async ({ name, labels }) => ({
      id: (await call("POST", "/volumes/create", { Name: name, Labels: labelMap(labels) })).Name,
    }),
    find: (id) => call("GET", `/volumes/${id}`),
    remove: (id) => call("DELETE", `/volumes/${id}`),
  },
  RemoteImage: {
    async create({ name }) {
      const image = await call("GET", `/images/${name}/json`);
      if (!image) throw new Error(`The daemon lacks the image ${name}.`);
      return { id: name, imageId: image.Id };
    },
    find: (id) => call("GET", `/images/${id}/json`),
    remove: () => undefined,
  },
};

const kindOf = (urn: string) => kinds[urn.split("::")[2].split(":").at(-1)];

await pulumi.provider.main(
  {
    version: process.env.STAND_IN_VERSION,
    async create(urn, inputs) {
      const { id, ...outs } = await kindOf(urn).create(reveal(inputs));
      return { id, outs: { ...inputs, ...outs } };
    },
    async diff(_id, _urn, { imageId, ...olds }, news) {
      const replaces = Object.keys({ ...olds, ...news }).filter(
        (key) => !isDeepStrictEqual(reveal(olds[key]), reveal(news[key])),
      );
      return { changes: replaces.length > 0, replaces };
    },
    async read(id, urn, props) {
      const found = await kindOf(urn).find(id);
      if (!found) return { id: "", props: {} };
      return { id, props: "imageId" in props ? { ...props, imageId: found.Id } : props };
    },
    delete: async (id, urn, props) => void (await kindOf(urn).remove(id, reveal(props))),
  },
  process.argv.slice(2),
);
