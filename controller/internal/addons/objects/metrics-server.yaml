apiVersion: v1
kind: ServiceAccount
metadata:
  name: imgbuild-metrics-server
  namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: imgbuild:metrics-server
rules:
  - apiGroups: [""]
    resources: [nodes, pods]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [nodes/metrics]
    verbs: [get]
  # It has the API server decide who may read.
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [extension-apiserver-authentication]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: imgbuild:metrics-server
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: imgbuild:metrics-server
subjects:
  - kind: ServiceAccount
    name: imgbuild-metrics-server
    namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: imgbuild:view-metrics
  labels:
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [metrics.k8s.io]
    resources: [nodes, pods]
    verbs: [get, list]
---
apiVersion: v1
kind: Service
metadata:
  name: imgbuild-metrics-server
  namespace: kube-system
spec:
  selector:
    k8s-app: imgbuild-metrics-server
  ports:
    - {name: https, port: 443, targetPort: https}
---
# One runs on each control plane, as only those have its image and its certificate.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: imgbuild-metrics-server
  namespace: kube-system
  labels:
    k8s-app: imgbuild-metrics-server
spec:
  selector:
    matchLabels:
      k8s-app: imgbuild-metrics-server
  template:
    metadata:
      labels:
        k8s-app: imgbuild-metrics-server
{{- if .TrustDigest}}
      # It reads the kubelets' CA only when it starts.
      annotations:
        imgbuild/trust: {{json .TrustDigest}}
{{- end}}
    spec:
      serviceAccountName: imgbuild-metrics-server
      priorityClassName: system-cluster-critical
      nodeSelector:
        node-role.kubernetes.io/control-plane: ""
        {{json .AddOnsLabel}}: "true"
      tolerations:
        - {key: CriticalAddonsOnly, operator: Exists}
        - {key: node-role.kubernetes.io/control-plane, operator: Exists}
      securityContext:
        # The controller, which is root, writes the key. This group may read it.
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 0
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: metrics-server
          image: {{json .Repository "/metrics-server:node"}}
          imagePullPolicy: Never
          command:
            - /usr/local/bin/metrics-server
            - --secure-port=10250
            - --tls-cert-file=/etc/metrics-server/tls.pem
            - --tls-private-key-file=/etc/metrics-server/tls.pem
            - --kubelet-certificate-authority=/var/run/secrets/kubernetes.io/serviceaccount/ca.crt
            - --kubelet-preferred-address-types=InternalIP
            - --kubelet-use-node-status-port
            - --metric-resolution=30s
          env:
            - name: GODEBUG
              value: disablethp=1
          ports:
            - {name: https, containerPort: 10250}
          # The API cannot delete a namespace while this is not ready, so a missing measurement must not count.
          readinessProbe:
            httpGet: {path: "/readyz?exclude=metric-storage-ready", port: https, scheme: HTTPS}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests:
              cpu: 20m
              memory: 64Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: certificate, mountPath: /etc/metrics-server, readOnly: true}
      volumes:
        - name: certificate
          hostPath:
            path: {{json .MetricsCertificateDir}}
            type: Directory
