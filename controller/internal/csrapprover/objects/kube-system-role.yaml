apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: imgbuild:enrolled
  namespace: kube-system
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [kubelet-config], verbs: [get]}
