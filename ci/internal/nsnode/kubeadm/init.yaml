apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint:
  advertiseAddress: {{.Address}}
nodeRegistration:
  name: stock
  kubeletExtraArgs:
    - name: node-ip
      value: {{.Address}}
# Preflight judges the host's kernel, and the add-ons' images are not in the OS.
skipPhases: [preflight, addon]
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v{{.Kubernetes}}
imageRepository: localhost/imgbuild
etcd:
  local:
    imageTag: {{.EtcdTag}}
controllerManager:
  extraArgs:
    - name: flex-volume-plugin-dir
      value: /var/lib/kubelet/volumeplugins
networking:
  podSubnet: 172.31.0.0/16
  serviceSubnet: 172.30.0.0/16
  dnsDomain: {{.DNSDomain}}
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
clusterDNS: [{{.DNSServer}}]
