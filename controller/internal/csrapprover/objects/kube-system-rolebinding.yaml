apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: imgbuild:enrolled
  namespace: kube-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "imgbuild:enrolled"}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:bootstrappers:imgbuild:enrolled"}
