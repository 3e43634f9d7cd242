KUBERNETES_VERSION: v1.34.3
MASTER_IP: 192.0.2.10
KUBEADM_CONFIG: |
  kind: ClusterConfiguration
  networking: {podSubnet: 10.96.0.0/16}
  apiServer:
    certSANs: [public.example]
    extraArgs: [{name: oidc-username-prefix, value: "yes: {{ text }} # stays"}]
  ---
  apiVersion: kubeproxy.config.k8s.io/v1alpha1
  kind: KubeProxyConfiguration
  mode: nftables
  ---
  kind: KubeletConfiguration
  maxPods: 200
