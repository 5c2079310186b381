# Text Generation Inference, on loopback. "adb serve" sets the ADB_* variables from a profile.
# By hand: ADB_MODEL=Qwen/Qwen2.5-7B-Instruct docker compose -f server/compose.yaml up
services:
  tgi:
    image: ${ADB_TGI_IMAGE:-ghcr.io/huggingface/text-generation-inference:3.3.7}
    command: >-
      --model-id ${ADB_MODEL:?name a model}
      --revision ${ADB_REVISION:-main}
      --num-shard ${ADB_SHARDS:-1}
      --usage-stats off
      ${ADB_TGI_FLAGS:-}
    environment:
      # Without a value, it is passed on only where it is set.
      HF_TOKEN:
      # Number the GPUs as nvidia-smi does.
      CUDA_DEVICE_ORDER: PCI_BUS_ID
      CUDA_VISIBLE_DEVICES: ${ADB_GPUS:-0}
    ports:
      - 127.0.0.1:${ADB_PORT:-8080}:80
    shm_size: 1g
    volumes:
      - weights:/data
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu]

volumes:
  weights:
    name: afterdeletebench-weights
