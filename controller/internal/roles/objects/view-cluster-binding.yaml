apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "imgbuild:view-cluster"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "imgbuild:view-cluster"}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: Group, name: "imgbuild:viewers"}]
