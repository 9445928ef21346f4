name: dynamo
description: Serves language models with NVIDIA Dynamo and rolls out their LoRA adapters
runtime:
  name: nodejs
  options:
    typescript: false
main: dist/index.js
options:
  # Adapters live in the workers' memory. Without a refresh, Pulumi can't see that a pod has lost one.
  refresh: always
config:
  # A refresh reads each adapter's object twice, and the provider's own limit is 50 calls a second.
  kubernetes:kubeClientSettings:
    value: { qps: 200, burst: 400 }
