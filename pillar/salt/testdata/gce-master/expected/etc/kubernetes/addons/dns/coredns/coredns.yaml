# Written by nodeboot from kube-env. Changes are overwritten.
zones: |
  kubernetes cluster.local in-addr.arpa
memory: '170Mi'
clusterIP: '10.0.0.10'
