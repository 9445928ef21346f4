// Pulumi starts the provider's process, so its flags can only be set from inside. On a machine with much
// memory, V8 otherwise lets a large rollout's garbage grow to several times what is in use.
import { setFlagsFromString } from "node:v8";

setFlagsFromString("--heap-growing-percent=30");
setFlagsFromString("--semi-space-growth-factor=1");
