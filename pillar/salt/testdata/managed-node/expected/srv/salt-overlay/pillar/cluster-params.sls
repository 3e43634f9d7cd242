#!yaml
# Written by nodeboot from kube-env. Changes are overwritten.
federations_domain_map: ""
