# Written by nodeboot from kube-env. Changes are overwritten.
apiServer:
  certSANs: []
apiVersion: kubeadm.k8s.io/v1beta4
controlPlaneEndpoint: 192.0.2.10:6443
controllerManager:
  extraArgs:
    - name: v
      value: "2"
    - name: flex-volume-plugin-dir
      value: /var/lib/kubelet/volumeplugins
kind: ClusterConfiguration
kubernetesVersion: v1.34.3
networking:
  dnsDomain: cluster.local
  podSubnet: 10.244.0.0/16
  serviceSubnet: 10.96.0.0/12
---
apiVersion: kubeadm.k8s.io/v1beta4
bootstrapTokens:
  - ttl: 1s
kind: InitConfiguration
localAPIEndpoint:
  advertiseAddress: 192.0.2.10
  bindPort: 6443
nodeRegistration:
  criSocket: unix:///run/containerd.sock
  imagePullSerial: false
  name: master
---
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
---
apiVersion: kubelet.config.k8s.io/v1beta1
failSwapOn: false
kind: KubeletConfiguration
