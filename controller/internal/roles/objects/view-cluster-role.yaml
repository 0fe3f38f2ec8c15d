# Kubernetes' own role view has only what is in namespaces.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "imgbuild:view-cluster"}
rules:
  - {verbs: [get, list, watch], apiGroups: [""], resources: [nodes, persistentvolumes]}
  - {verbs: [get, list, watch], apiGroups: [metrics.k8s.io], resources: [nodes, pods]}
  - {verbs: [get, list, watch], apiGroups: [coordination.k8s.io], resources: [leases]}
  - {verbs: [get, list, watch], apiGroups: [certificates.k8s.io], resources: [certificatesigningrequests]}
  - {verbs: [get, list, watch], apiGroups: [storage.k8s.io], resources: [storageclasses]}
  - {verbs: [get, list, watch], apiGroups: [networking.k8s.io], resources: [ingressclasses]}
  - {verbs: [get, list, watch], apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions]}
