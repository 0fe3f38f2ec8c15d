apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: imgbuild:enrolled
  namespace: kube-public
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [imgbuild], verbs: [get]}
