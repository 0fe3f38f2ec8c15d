# Who did what, and never the content, which may be a Secret's. The first rule that matches counts.
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
  # The control plane's own programs would bury the rest, and wear out a small disk.
  - level: None
    users: ["system:apiserver", "system:kube-controller-manager", "system:kube-scheduler", imgbuild-controller, imgbuild-firstboot]
  # After a theft, this tells which Secrets a node has read.
  - level: Metadata
    resources: [{group: "", resources: [secrets]}]
  - level: None
    nonResourceURLs: ["/healthz*", "/livez*", "/readyz*", /version, "/api*", "/openapi*"]
  - level: None
    resources:
      - {group: "", resources: [events, nodes/status, pods/status]}
      - {group: events.k8s.io}
      - {group: coordination.k8s.io}
      - {group: authentication.k8s.io}
      - {group: authorization.k8s.io}
  # This goes before the next rule, since a stream begins with a GET.
  - level: Metadata
    resources: [{group: "", resources: [pods/exec, pods/attach, pods/portforward]}]
  - level: None
    userGroups: ["system:nodes", "system:serviceaccounts"]
    verbs: [get, list, watch]
  - level: Metadata
