apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: imgbuild:settings-reader
  namespace: kube-public
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: imgbuild:settings-reader
subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: system:authenticated
