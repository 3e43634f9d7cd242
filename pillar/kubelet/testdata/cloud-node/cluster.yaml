clusterDNS: [10.96.0.10]
resolvConf: /run/systemd/resolve/resolv.conf
rotateCertificates: false
