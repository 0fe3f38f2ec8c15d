apiVersion: v1
kind: ServiceAccount
metadata:
  name: imgbuild-routes
  namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: imgbuild:routes
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
{{- if .NetworkPolicy}}
  - apiGroups: [""]
    resources: [namespaces, pods]
    verbs: [list, watch]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [list, watch]
{{- end}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: imgbuild:routes
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: imgbuild:routes
subjects:
  - kind: ServiceAccount
    name: imgbuild-routes
    namespace: kube-system
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: imgbuild-routes
  namespace: kube-system
  labels:
    k8s-app: imgbuild-routes
spec:
  selector:
    matchLabels:
      k8s-app: imgbuild-routes
  updateStrategy:
    rollingUpdate:
      maxUnavailable: {{json .MaxUnavailable}}
  template:
    metadata:
      labels:
        k8s-app: imgbuild-routes
    spec:
      serviceAccountName: imgbuild-routes
      priorityClassName: system-node-critical
      hostNetwork: true
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      containers:
        - name: routes
          image: {{json .Repository "/routes:node"}}
          imagePullPolicy: Never
          command:
            - /usr/local/bin/routes
            - --node=$(NODE_NAME)
            - {{json "--pod-subnet=" .PodSubnet}}
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            # The endpoint, because the kubernetes Service needs a working node.
            - name: KUBERNETES_SERVICE_HOST
              value: {{json .APIHost}}
            - name: KUBERNETES_SERVICE_PORT
              value: {{json .APIPort}}
            # With huge pages, a heap of a few megabytes would be several times that size.
            - name: GODEBUG
              value: disablethp=1
            - name: GOGC
              value: "25"
            - name: NETWORK_POLICY
              value: {{json .NetworkPolicy}}
          resources:
            requests:
              cpu: 10m
              memory: 32Mi
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              add: [NET_ADMIN]
          volumeMounts:
            - name: resolver
              mountPath: /etc/resolv.conf
              readOnly: true
            - name: problem
              mountPath: {{json .ProblemDir}}
      volumes:
        # The endpoint may be a name that only the host's own resolver knows, as with mDNS.
        - name: resolver
          hostPath:
            path: /run/systemd/resolve/stub-resolv.conf
            type: File
        - name: problem
          hostPath:
            path: {{json .ProblemDir}}
            type: DirectoryOrCreate
