export const logLines = 15;
export const mostLogsShown = 2;

export function looksSecret(variable: string): boolean {
  return /TOKEN(?!S|IZ)|SECRET|PASS|KEY|CREDENTIAL/i.test(variable);
}

/** The last lines of a container's log, fit to be shown. */
export function tailOfLog(log: string, secrets: string[]): string[] {
  const redacted = secrets
    // A switch such as HF_HUB_DISABLE_IMPLICIT_TOKEN only has the name of a secret.
    .filter((secret) => !/^(\d|true|false)$/i.test(secret))
    // One may be the start of another.
    .toSorted((a, b) => b.length - a.length)
    .reduce((rest, secret) => rest.replaceAll(secret, "[secret]"), log)
    // SGLang prints its settings, and our login may have no right to the Secret.
    .replace(/(api_key=')[^']+/g, "$1[secret]");
  return redacted
    .split("\n")
    .filter(Boolean)
    .slice(-logLines)
    .map((line) => line.slice(0, 400));
}
