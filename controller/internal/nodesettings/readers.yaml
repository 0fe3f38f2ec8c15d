apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: registries
  namespace: imgbuild-system
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [registries]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: registries
  namespace: imgbuild-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: registries
subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: system:nodes
