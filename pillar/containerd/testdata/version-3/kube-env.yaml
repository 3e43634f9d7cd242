KUBERNETES_VERSION: v1.34.3
API_SERVERS: 192.0.2.10
REGISTRY_MIRRORS: docker.io=https://one.example
CONTAINERD_CONFIG: |
  [plugins."io.containerd.grpc.v1.cri"]
  disable_apparmor = true
  stream_idle_timeout = "1h"
  containerd.snapshotter = "native"
