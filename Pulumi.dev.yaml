# yaml-language-server: $schema=docs/stack.schema.json
# One base model on two GPU workers, with one public adapter. Every key: docs/reference.md
config:
  dynamo:namespace: serving
  dynamo:createNamespace: true
  dynamo:graphs:
    qwen:
      services:
        Frontend:
          componentType: frontend
          extraPodSpec:
            mainContainer:
              image: nvcr.io/nvidia/ai-dynamo/vllm-runtime:1.6.1
        Worker:
          componentType: worker
          replicas: 2
          modelRef:
            name: Qwen/Qwen3-0.6B
          resources:
            limits:
              gpu: "1"
          envs:
            - name: DYN_LORA_ENABLED
              value: "true"
          extraPodSpec:
            mainContainer:
              image: nvcr.io/nvidia/ai-dynamo/vllm-runtime:1.6.1
              command: [python3, -m, dynamo.vllm]
              args: [--model, Qwen/Qwen3-0.6B, --enable-lora, --max-lora-rank, "64"]
  dynamo:models:
    recovery:
      baseModelName: Qwen/Qwen3-0.6B
      modelType: lora
      timeout: 30m # the first start pulls a large image
      source:
        uri: hf://codelion/Qwen3-0.6B-accuracy-recovery-lora
