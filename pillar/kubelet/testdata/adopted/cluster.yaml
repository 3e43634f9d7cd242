cgroupDriver: cgroupfs
resolvConf: /etc/pod-resolv.conf
