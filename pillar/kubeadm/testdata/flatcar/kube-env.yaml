KUBERNETES_VERSION: v1.34.3
OS_DISTRIBUTION: flatcar
KUBEADM_CONFIG: |
  kind: ClusterConfiguration
  controllerManager: {extraArgs: [{name: v, value: "2"}]}
