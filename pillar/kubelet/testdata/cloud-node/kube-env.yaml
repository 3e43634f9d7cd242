KUBERNETES_VERSION: v1.34.3
API_SERVERS: 192.0.2.10
NODE_LABELS: disk=ssd,topology.kubernetes.io/zone=mine
NODE_TAINTS: dedicated=web:NoSchedule
KUBELET_EXTRA_ARGS: --v=2 --a="it's $HOME\"
KUBELET_CONFIG:
  maxPods: 42
  authentication: {webhook: {cacheTTL: 1m}}
  healthzPort: null
