apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
timeouts: {controlPlaneComponentHealthCheck: 15m, kubernetesAPICall: 5m}
# The add-ons' images have other names here.
skipPhases: [addon]
nodeRegistration: {ignorePreflightErrors: [all], imagePullPolicy: Never}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
imageRepository: localhost/imgbuild
